#include "harness/watch/system_calls.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <fstream>

#include "harness/ranks/local/channel.h"

namespace shardcheck {
namespace {

using OperationKind = FileOperation::Kind;

#ifdef __aarch64__
constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
#else
constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
#endif

constexpr uint32_t kWriting = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;
constexpr unsigned kFilterFlags =
    SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
// From Linux 5.19 on, this keeps a signal from failing a stopped call with EINTR.
constexpr unsigned kWaitKillable = 1U << 5;

constexpr int kNone = -1;

// The arguments that name a file: a descriptor, a path, or a folder's descriptor and a path.
struct Place {
  int descriptor = kNone;
  int path = kNone;
};

struct SystemCall {
  int number;
  OperationKind kind;
  Place target;
  Place from = {};
  // An open's flags, or a write's offset.
  int extra = kNone;
};

const std::vector<SystemCall>& SystemCalls() {
  using enum FileOperation::Kind;
  static const std::vector<SystemCall> calls = {
      {SYS_write, kWrite, {0}},
      {SYS_writev, kWrite, {0}},
      {SYS_pwrite64, kWrite, {0}, {}, 3},
      {SYS_pwritev, kWrite, {0}, {}, 3},
      {SYS_pwritev2, kWrite, {0}, {}, 3},
      {SYS_sendfile, kWrite, {0}},
      {SYS_copy_file_range, kWrite, {2}},
      {SYS_splice, kWrite, {2}},
      {SYS_openat, kCreate, {0, 1}, {}, 2},
      {SYS_mkdirat, kMakeFolder, {0, 1}},
      {SYS_truncate, kResize, {kNone, 0}},
      {SYS_ftruncate, kResize, {0}},
      {SYS_fallocate, kResize, {0}},
      {SYS_mmap, kMap, {4}},
      {SYS_renameat, kRename, {2, 3}, {0, 1}},
      {SYS_renameat2, kRename, {2, 3}, {0, 1}},
      {SYS_linkat, kLink, {2, 3}},
      {SYS_symlinkat, kLink, {1, 2}},
      {SYS_unlinkat, kRemove, {0, 1}},
#ifdef SYS_open
      {SYS_open, kCreate, {kNone, 0}, {}, 1},
      {SYS_creat, kCreate, {kNone, 0}},
      {SYS_mkdir, kMakeFolder, {kNone, 0}},
      {SYS_rename, kRename, {kNone, 1}, {kNone, 0}},
      {SYS_link, kLink, {kNone, 1}},
      {SYS_symlink, kLink, {kNone, 1}},
      {SYS_unlink, kRemove, {kNone, 0}},
      {SYS_rmdir, kRemove, {kNone, 0}},
#endif
  };
  return calls;
}

const SystemCall& CallOf(const seccomp_notif& notice) {
  return *std::ranges::find(SystemCalls(), notice.data.nr, &SystemCall::number);
}

sock_filter LoadWord(size_t offset) {
  return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<uint32_t>(offset));
}

sock_filter ReturnAction(uint32_t action) { return BPF_STMT(BPF_RET | BPF_K, action); }

// Goes on if the test holds, and otherwise skips `count` instructions.
sock_filter Unless(uint16_t test, uint32_t value, size_t count) {
  return BPF_JUMP(static_cast<uint16_t>(BPF_JMP | test | BPF_K), value, 0,
                  static_cast<uint8_t>(count));
}

// Hands the call over if each of these arguments has one of its bits.
std::vector<sock_filter> NotifyIf(const std::vector<std::pair<int, uint32_t>>& conditions) {
  std::vector<sock_filter> block = {ReturnAction(SECCOMP_RET_USER_NOTIF)};
  for (const auto& [argument, bits] : conditions) {
    const size_t offset = offsetof(seccomp_data, args) + sizeof(uint64_t) * argument;
    block.insert(block.begin(), {LoadWord(offset), Unless(BPF_JSET, bits, block.size())});
  }
  block.push_back(ReturnAction(SECCOMP_RET_ALLOW));
  return block;
}

fs::path ProcessPath(const seccomp_notif& notice, const std::string& name) {
  return fmt::format("/proc/{}/{}", notice.pid, name);
}

// Shorter if the memory ends.
std::string ReadMemory(const seccomp_notif& notice, uint64_t address, size_t size) {
  const Descriptor memory(open(ProcessPath(notice, "mem").c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes(size, '\0');
  bytes.resize(std::max<ssize_t>(
      0, pread(memory.number(), bytes.data(), size, static_cast<off_t>(address))));
  return bytes;
}

fs::path Locate(const seccomp_notif& notice, const Place& place, bool follows_link) {
  const int descriptor =
      place.descriptor == kNone ? AT_FDCWD : static_cast<int>(notice.data.args[place.descriptor]);
  std::error_code ignored;
  fs::path path = fs::read_symlink(
      ProcessPath(notice, descriptor == AT_FDCWD ? "cwd" : fmt::format("fd/{}", descriptor)),
      ignored);
  if (place.path == kNone) return path;
  const std::string name = ReadMemory(notice, notice.data.args[place.path], PATH_MAX);
  path /= name.substr(0, name.find('\0'));
  if (!path.has_filename()) path = path.parent_path();
  return follows_link ? fs::weakly_canonical(path, ignored)
                      : fs::weakly_canonical(path.parent_path(), ignored) / path.filename();
}

// Empty if `path` is not under `folder`.
std::string NameWithin(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return relative.empty() || *relative.begin() == ".." ? "" : relative.string();
}

// The buffers of a write. One that copies from another file has none.
std::vector<iovec> BuffersOf(const seccomp_notif& notice) {
  const auto& arguments = notice.data.args;
  const int number = notice.data.nr;
  if (number == SYS_write || number == SYS_pwrite64)
    return {{std::bit_cast<void*>(arguments[1]), arguments[2]}};
  if (number != SYS_writev && number != SYS_pwritev && number != SYS_pwritev2) return {};
  const std::string table =
      ReadMemory(notice, arguments[1], std::min<size_t>(arguments[2], IOV_MAX) * sizeof(iovec));
  std::vector<iovec> buffers(table.size() / sizeof(iovec));
  std::copy_n(table.data(), buffers.size() * sizeof(iovec),
              reinterpret_cast<char*>(buffers.data()));
  return buffers;
}

int64_t BytesOf(const std::vector<iovec>& buffers) {
  int64_t bytes = 0;
  for (const iovec& buffer : buffers) bytes += static_cast<int64_t>(buffer.iov_len);
  return bytes;
}

}  // namespace

std::vector<sock_filter> FileFilter() {
  std::vector<sock_filter> filter = {LoadWord(offsetof(seccomp_data, arch)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kArchitecture, 1, 0),
                                     ReturnAction(SECCOMP_RET_ALLOW),
                                     LoadWord(offsetof(seccomp_data, nr))};
  const auto on = [&](int number, const std::vector<sock_filter>& block) {
    filter.push_back(Unless(BPF_JEQ, number, block.size()));
    filter.insert(filter.end(), block.begin(), block.end());
  };
  for (const SystemCall& call : SystemCalls()) {
    if (call.kind == OperationKind::kMap) {
      on(call.number, NotifyIf({{2, PROT_WRITE}, {3, MAP_SHARED}}));
    } else if (call.kind == OperationKind::kCreate && call.extra != kNone) {
      on(call.number, NotifyIf({{call.extra, kWriting}}));
    } else {
      on(call.number, NotifyIf({}));
    }
  }
  // These would change files unseen. Their callers are ready for kernels that lack them.
  for (const int number : {SYS_io_uring_setup, SYS_openat2})
    on(number, {ReturnAction(SECCOMP_RET_ERRNO | ENOSYS)});
  filter.push_back(ReturnAction(SECCOMP_RET_ALLOW));
  return filter;
}

int InstallFilter(const std::vector<sock_filter>& filter) {
  const sock_fprog program = {static_cast<uint16_t>(filter.size()),
                              const_cast<sock_filter*>(filter.data())};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  for (const unsigned flags : {kFilterFlags | kWaitKillable, kFilterFlags}) {
    const auto listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    if (listener >= 0) return static_cast<int>(listener);
  }
  return -1;
}

Json DescribeFilter(const std::vector<sock_filter>& filter) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(filter.data());
  Json calls = Json::array();
  for (const SystemCall& call : SystemCalls())
    calls.push_back({call.number, call.target.descriptor, call.target.path});
  return {{"program", std::vector(bytes, bytes + filter.size() * sizeof(sock_filter))},
          {"number", SYS_seccomp},
          {"flags", {kFilterFlags | kWaitKillable, kFilterFlags}},
          {"calls", calls}};
}

std::optional<FileOperation> ReadCall(const seccomp_notif& notice, const fs::path& folder) {
  const SystemCall& call = CallOf(notice);
  const bool opens = call.kind == OperationKind::kCreate;
  const fs::path target = Locate(notice, call.target, opens || call.kind == OperationKind::kResize);
  FileOperation operation = {call.kind, NameWithin(target, folder)};
  if (call.kind == OperationKind::kRename) {
    const fs::path from = Locate(notice, call.from, false);
    operation.from = NameWithin(from, folder);
    if (operation.path.empty() && operation.from.empty()) return {};
    if (operation.path.empty()) operation.path = target;
    if (operation.from.empty()) operation.from = from;
  }
  if (operation.path.empty()) return {};
  operation.bytes = BytesOf(BuffersOf(notice));
  return operation;
}

int64_t WriteHalf(const seccomp_notif& notice) {
  constexpr size_t kBlockBytes = 1 << 20;
  const SystemCall& call = CallOf(notice);
  const std::vector<iovec> buffers = BuffersOf(notice);
  const int descriptor = static_cast<int>(notice.data.args[0]);
  std::string label;
  int64_t offset = 0;
  int flags = 0;
  std::ifstream(ProcessPath(notice, fmt::format("fdinfo/{}", descriptor))) >> label >> offset >>
      label >> std::oct >> flags;
  if (call.extra != kNone && static_cast<int64_t>(notice.data.args[call.extra]) >= 0)
    offset = static_cast<int64_t>(notice.data.args[call.extra]);
  const Descriptor file(open(ProcessPath(notice, fmt::format("fd/{}", descriptor)).c_str(),
                             O_WRONLY | O_CLOEXEC | O_NONBLOCK | (flags & O_APPEND)));
  const int64_t half = BytesOf(buffers) / 2;
  int64_t written = 0;
  for (const iovec& buffer : buffers) {
    for (size_t at = 0; at < buffer.iov_len && written < half;) {
      const std::string block = ReadMemory(
          notice, std::bit_cast<uint64_t>(buffer.iov_base) + at,
          std::min({kBlockBytes, buffer.iov_len - at, static_cast<size_t>(half - written)}));
      const ssize_t count = pwrite(file.number(), block.data(), block.size(), offset + written);
      if (count <= 0) return written;
      at += count;
      written += count;
    }
  }
  return written;
}

}  // namespace shardcheck
