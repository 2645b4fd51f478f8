#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "harness/core/base/errors.h"
#include "harness/core/base/files.h"
#include "harness/core/tensor/source.h"

namespace shardcheck {

// Bad input whose message already names the file at fault.
class BadFile : public BadInput {
 public:
  BadFile(const fs::path& path, std::string_view cause)
      : BadInput(fmt::format("{}: {}", path.string(), cause)) {}
};

// Runs `read`, and names `path` in any BadInput that names no file yet.
template <typename Read>
auto Naming(const fs::path& path, Read read) {
  try {
    return read();
  } catch (const BadFile&) {
    throw;
  } catch (const BadInput& error) {
    throw BadFile(path, error.what());
  }
}

// A regular file, open for reading. It keeps its descriptor while the process has some to spare,
// and otherwise opens the file for each read, so a checkpoint may have any number of files.
class File : public ByteSource {
 public:
  // Throws BadFile.
  explicit File(const fs::path& path);
  // Takes over a descriptor, and goes by `name` in messages.
  File(int descriptor, std::string name);
  ~File() override;
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  void Read(int64_t offset, int64_t count, char* out) const override;
  void ReadRows(int64_t offset, int64_t rows, int64_t row_bytes, int64_t step_bytes,
                char* out) const override;
  std::string name() const override { return name_; }
  int64_t size() const { return size_; }

 private:
  std::string name_;
  int descriptor_ = -1;
  int64_t size_ = 0;
  uint64_t inode_ = 0;
};

// Part of a file, which parsers read with its bounds checked.
struct FileRange {
  std::shared_ptr<const File> file;
  int64_t offset = 0;
  int64_t size = 0;

  // Both throw BadInput that mentions `what` if the part is not inside this range.
  FileRange Part(uint64_t start, uint64_t count, std::string_view what) const;
  std::string Read(uint64_t start, uint64_t count, std::string_view what) const;
};

// Throws BadFile.
FileRange OpenRange(const fs::path& path);

// The file that a checkpoint's index calls `relative`. Throws BadInput if it is outside `folder`.
// Symbolic links are followed, since Hugging Face's cache is made of them.
fs::path PathInside(const fs::path& folder, std::string_view relative);

}  // namespace shardcheck
