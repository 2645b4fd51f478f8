#include "harness/checkpoint/tools/draft.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>

#include "harness/core/base/errors.h"

namespace shardcheck {
namespace {

[[noreturn]] void RefuseOutput(const fs::path& path) {
  throw BadInput(fmt::format("cannot write {}: {}", path.string(), std::strerror(errno)));
}

std::string DescriptorPath(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

}  // namespace

fs::path HiddenName(const fs::path& folder) {
  return folder / fmt::format(".shardcheck-{}-{:08x}.part", getpid(), std::random_device()());
}

void RenameInto(const fs::path& from, const fs::path& to, bool overwrite) {
  if (!overwrite) {
    if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return;
    // NFS has no such flag.
    if (errno != EINVAL && errno != ENOSYS) RefuseOutput(to);
    if (access(to.c_str(), F_OK) == 0) {
      errno = EEXIST;
      RefuseOutput(to);
    }
  }
  if (rename(from.c_str(), to.c_str()) != 0) RefuseOutput(to);
}

Draft::Draft(const fs::path& folder, fs::path destination, fs::perms allowed)
    : destination_(std::move(destination)), hidden_(HiddenName(folder)) {
  std::error_code error;
  if (fs::is_regular_file(destination_, error)) allowed &= fs::status(destination_).permissions();
  const mode_t mode = 0600 | (static_cast<mode_t>(allowed) & 0066);
  descriptor_ = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  if (descriptor_ >= 0 && access(DescriptorPath(descriptor_).c_str(), R_OK) == 0) return;
  if (descriptor_ >= 0) close(descriptor_);
  descriptor_ = open(hidden_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
  if (descriptor_ < 0) RequireDescriptors(errno, destination_);
  if (descriptor_ < 0) RefuseOutput(destination_);
  named_ = true;
}

Draft::~Draft() {
  close(descriptor_);
  if (named_) unlink(hidden_.c_str());
}

void Draft::Reserve(int64_t size) const {
  // Not every file system can, and then the writes tell.
  if (fallocate(descriptor_, 0, 0, size) == 0) return;
  if (errno == ENOSPC || errno == EFBIG || errno == EDQUOT) RefuseOutput(destination_);
}

void Draft::WriteAt(int64_t offset, std::string_view bytes) const {
  // The disk starts on each stretch once the writers are past it, and works while the rest is
  // copied.
  constexpr int64_t kStretchBytes = int64_t{32} << 20;
  if (const int64_t stretch = (offset + std::ssize(bytes)) / kStretchBytes;
      stretch >= 2 && stretch > offset / kStretchBytes) {
    sync_file_range(descriptor_, (stretch - 2) * kStretchBytes, kStretchBytes,
                    SYNC_FILE_RANGE_WRITE);
  }
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) RefuseOutput(destination_);
    bytes.remove_prefix(count);
    offset += count;
  }
}

void Draft::Flush() const {
  if (fsync(descriptor_) != 0) RefuseOutput(destination_);
}

fs::path Draft::ReadablePath() const {
  return named_ ? hidden_ : fs::path(DescriptorPath(descriptor_));
}

void Draft::Publish(const fs::path& path, bool overwrite) {
  if (!named_ && linkat(AT_FDCWD, DescriptorPath(descriptor_).c_str(), AT_FDCWD, hidden_.c_str(),
                        AT_SYMLINK_FOLLOW) != 0) {
    RefuseOutput(destination_);
  }
  named_ = true;
  RenameInto(hidden_, path, overwrite);
  named_ = false;
}

}  // namespace shardcheck
