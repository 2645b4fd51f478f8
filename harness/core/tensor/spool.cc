#include "harness/core/tensor/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "harness/core/base/errors.h"
#include "harness/core/base/files.h"

namespace shardcheck {
namespace {

[[noreturn]] void RefuseSpool(int error) {
  std::error_code ignored;
  throw Unavailable(fmt::format(
      "cannot keep a large model's values in {}: {}; set TMPDIR to a folder with more room",
      fs::temp_directory_path(ignored).string(), std::strerror(error)));
}

}  // namespace

Spool::Spool() {
  const ScratchFolder folder;
  descriptor_ = open((folder.path() / "spool").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (descriptor_ < 0) RefuseSpool(errno);
}

Spool::~Spool() { close(descriptor_); }

std::string Spool::path() const { return fmt::format("/proc/{}/fd/{}", getpid(), descriptor_); }

void Spool::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), size_);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) RefuseSpool(errno);
    bytes.remove_prefix(count);
    size_ += count;
  }
}

std::string Spool::Read(int64_t offset, int64_t count) const {
  SHARDCHECK_ASSERT(offset >= 0 && count >= 0 && offset + count <= size_);
  std::string bytes(count, '\0');
  for (int64_t done = 0; done < count;) {
    const ssize_t part = pread(descriptor_, bytes.data() + done, count - done, offset + done);
    if (part < 0 && errno == EINTR) continue;
    if (part <= 0) RefuseSpool(part < 0 ? errno : EIO);
    done += part;
  }
  return bytes;
}

}  // namespace shardcheck
