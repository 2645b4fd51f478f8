#include "harness/core/base/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <iterator>

#include "harness/core/base/errors.h"

namespace shardcheck {
namespace {

[[noreturn]] void RefuseWrite(const fs::path& path, std::string_view cause) {
  throw BadInput(fmt::format("cannot write {}: {}", path.string(), cause));
}

// Returns errno, or 0.
int WriteAndClose(int descriptor, std::string_view bytes) {
  if (descriptor < 0) return errno;
  int error = 0;
  while (!bytes.empty() && error == 0) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count >= 0) bytes.remove_prefix(count);
    if (count < 0 && errno != EINTR) error = errno;
  }
  if (close(descriptor) != 0 && error == 0) error = errno;
  return error;
}

}  // namespace

std::string ReadFile(const fs::path& path) {
  const auto refuse = [&](std::string_view cause) {
    return BadInput(fmt::format("cannot read {}: {}", path.string(), cause));
  };
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) throw refuse(error.message());
  if (!fs::is_regular_file(status)) {
    throw refuse(fs::is_directory(status) ? "it is a folder" : "it is not a regular file");
  }
  std::ifstream file(path, std::ios::binary);
  if (!file) RequireDescriptors(errno, path);
  if (!file) throw refuse(std::strerror(errno));
  // Unlike a string stream, this does not hide a lack of memory by stopping early.
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string ReadTail(const fs::path& path, size_t bytes_max) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (!file) return {};
  std::string bytes(std::min<size_t>(file.tellg(), bytes_max), '\0');
  file.seekg(-std::ssize(bytes), std::ios::cur);
  file.read(bytes.data(), std::ssize(bytes));
  return bytes;
}

void WriteFile(const fs::path& path, std::string_view bytes) {
  std::error_code error;
  if (path.string().starts_with("/dev/std") || fs::is_other(fs::status(path, error))) {
    const int failure = WriteAndClose(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC), bytes);
    if (failure != 0) RefuseWrite(path, std::strerror(failure));
    return;
  }
  if (path.has_parent_path()) {
    fs::create_directories(path.parent_path(), error);
    if (error) RefuseWrite(path, error.message());
  }
  const std::string draft = fmt::format("{}.{}.part", path.string(), getpid());
  int failure =
      WriteAndClose(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), bytes);
  if (failure == 0 && rename(draft.c_str(), path.c_str()) != 0) failure = errno;
  if (failure != 0) {
    unlink(draft.c_str());
    RefuseWrite(path, std::strerror(failure));
  }
}

void RequireWritable(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) RefuseWrite(path, "it is a folder");
  if (path.string().starts_with("/dev/std") || fs::is_other(fs::status(path, error))) return;
  fs::path folder = fs::absolute(path).parent_path();
  while (!fs::exists(folder, error) && folder.has_relative_path()) folder = folder.parent_path();
  if (!fs::is_directory(folder, error)) {
    RefuseWrite(path, fmt::format("{} is not a folder", folder.string()));
  }
  if (access(folder.c_str(), W_OK) != 0) RefuseWrite(path, std::strerror(errno));
}

void RequireDescriptors(int error, const fs::path& path) {
  if (error != EMFILE && error != ENFILE) return;
  throw Unavailable(
      fmt::format("no file descriptor is left to open {}; raise `ulimit -n`", path.string()));
}

void CopyFolder(const fs::path& from, const fs::path& to) {
  std::error_code ignored;
  fs::copy(from, to, fs::copy_options::recursive | fs::copy_options::copy_symlinks, ignored);
}

void RemoveFolder(const fs::path& folder) {
  std::error_code failed;
  fs::remove_all(folder, failed);
  if (!failed || !fs::is_directory(fs::symlink_status(folder, failed))) return;
  fs::permissions(folder, fs::perms::owner_all, fs::perm_options::add, failed);
  for (fs::directory_iterator at(folder, failed), end; at != end; at.increment(failed))
    RemoveFolder(at->path());
  fs::remove_all(folder, failed);
}

void EmptyFolder(const fs::path& folder) {
  RemoveFolder(folder);
  if (std::error_code failed; !fs::create_directory(folder, failed))
    throw Unavailable("cannot empty the folder " + folder.string());
}

ScratchFolder::ScratchFolder() {
  std::error_code error;
  const fs::path root = fs::temp_directory_path(error);
  if (error) throw BadInput(fmt::format("TMPDIR is not a usable folder: {}", error.message()));
  std::string pattern = fs::absolute(root) / "shardcheck-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) RefuseWrite(pattern, std::strerror(errno));
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() { RemoveFolder(path_); }

}  // namespace shardcheck
