#include "harness/checkpoint/formats/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

namespace shardcheck {
namespace {

// Descriptors are given out lowest first, so a high one shows that few are left.
bool IsSpare(int descriptor) {
  static const rlim_t limit = [] {
    rlimit files = {};
    getrlimit(RLIMIT_NOFILE, &files);
    return files.rlim_cur;
  }();
  return static_cast<rlim_t>(descriptor) < limit / 2;
}

int OpenRegular(const std::string& name, struct stat& status) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = open(name.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) RequireDescriptors(errno, name);
  if (descriptor < 0) throw BadFile(name, errno == ENOENT ? "it is missing" : std::strerror(errno));
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) return descriptor;
  close(descriptor);
  throw BadFile(name, "it is not a regular file");
}

}  // namespace

File::File(const fs::path& path) : name_(path) {
  struct stat status = {};
  descriptor_ = OpenRegular(name_, status);
  size_ = status.st_size;
  inode_ = status.st_ino;
  if (!IsSpare(descriptor_)) close(std::exchange(descriptor_, -1));
}

File::File(int descriptor, std::string name)
    : name_(std::move(name)), descriptor_(descriptor), size_(lseek(descriptor, 0, SEEK_END)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

void File::Read(int64_t offset, int64_t count, char* out) const {
  constexpr const char* kChanged = "it changed while it was being read";
  int descriptor = descriptor_;
  const char* failure = nullptr;
  if (descriptor_ < 0) {
    struct stat status = {};
    descriptor = OpenRegular(name_, status);
    if (status.st_ino != inode_ || status.st_size != size_) failure = kChanged;
  }
  while (count > 0 && failure == nullptr) {
    const ssize_t got = pread(descriptor, out, count, offset);
    if (got > 0) {
      offset += got;
      out += got;
      count -= got;
    } else if (got == 0 || errno != EINTR) {
      failure = got == 0 ? kChanged : std::strerror(errno);
    }
  }
  if (descriptor_ < 0) close(descriptor);
  if (failure != nullptr) throw BadFile(name_, failure);
}

void File::ReadRows(int64_t offset, int64_t rows, int64_t row_bytes, int64_t step_bytes,
                    char* out) const {
  std::array<iovec, 256> places;
  for (int64_t first = 0; first < rows; first += std::ssize(places)) {
    const int64_t count = std::min(std::ssize(places), rows - first);
    const int64_t from = offset + first * row_bytes;
    char* const to = out + first * step_bytes;
    for (int64_t row = 0; row < count; ++row) {
      places[row] = {to + row * step_bytes, static_cast<size_t>(row_bytes)};
    }
    // Read finishes a short read, opens a file that is closed, and words any failure.
    if (preadv(descriptor_, places.data(), static_cast<int>(count), from) != count * row_bytes) {
      ByteSource::ReadRows(from, count, row_bytes, step_bytes, to);
    }
  }
}

FileRange FileRange::Part(uint64_t start, uint64_t count, std::string_view what) const {
  const auto available = static_cast<uint64_t>(size);
  if (count > available || start > available - count) {
    throw BadInput(
        fmt::format("it is cut short or damaged: {} needs {} bytes at offset {}, but there are {}",
                    what, count, start, size));
  }
  return {file, offset + static_cast<int64_t>(start), static_cast<int64_t>(count)};
}

std::string FileRange::Read(uint64_t start, uint64_t count, std::string_view what) const {
  const FileRange part = Part(start, count, what);
  std::string bytes(count, '\0');
  file->Read(part.offset, part.size, bytes.data());
  return bytes;
}

FileRange OpenRange(const fs::path& path) {
  const auto file = std::make_shared<const File>(path);
  return {file, 0, file->size()};
}

fs::path PathInside(const fs::path& folder, std::string_view relative) {
  const fs::path path(relative);
  if (relative.empty() || relative.find('\0') != std::string_view::npos || path.is_absolute() ||
      std::find(path.begin(), path.end(), "..") != path.end()) {
    std::string shown(relative);
    std::erase(shown, '\0');
    throw BadInput(fmt::format("it names '{}', which is outside the checkpoint's folder", shown));
  }
  return folder / path;
}

}  // namespace shardcheck
