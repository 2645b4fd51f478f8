#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace shardcheck {

namespace fs = std::filesystem;

// Throws BadInput, naming the file, if it is not a regular file that can be read.
std::string ReadFile(const fs::path& path);

// Returns the last `bytes_max` bytes of a file, or nothing if it cannot be read.
std::string ReadTail(const fs::path& path, size_t bytes_max);

// Creates missing folders, then writes by rename: `path` never holds a part of `bytes`.
// A device or a pipe, such as /dev/stdout, is written in place. Throws BadInput.
void WriteFile(const fs::path& path, std::string_view bytes);

// Throws BadInput now for a path that WriteFile would refuse after a long run.
void RequireWritable(const fs::path& path);

// Throws Unavailable if `error` is the errno for a lack of file descriptors: `path` is not at
// fault, and must not be passed over as unreadable.
void RequireDescriptors(int error, const fs::path& path);

// Copies what can be copied, and links as links.
void CopyFolder(const fs::path& from, const fs::path& to);

// Removes what can be removed, read-only folders included. Links are not followed.
void RemoveFolder(const fs::path& folder);
// Makes the folder, or makes it anew. Throws Unavailable.
void EmptyFolder(const fs::path& folder);

// A private temporary folder, removed with this object.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

}  // namespace shardcheck
