#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "harness/core/base/files.h"

namespace shardcheck {

// One change that a process asks the kernel to make in a folder.
struct FileOperation {
  enum class Kind : uint8_t {
    kMakeFolder,
    kCreate,
    kWrite,
    kResize,
    kMap,
    kRename,
    kLink,
    kRemove
  };

  // Whether a full disk can make it fail.
  bool NeedsSpace() const { return kind <= Kind::kResize; }

  Kind kind = Kind::kCreate;
  // Relative to the folder. For a rename or a link, the new name.
  std::string path;
  // A rename's old name.
  std::string from;
  // Of a write, where that is known.
  int64_t bytes = 0;
  int rank = 0;
};

// What befalls a process at a file operation. The order is that of MisfortuneNames.
enum class Misfortune : uint8_t { kKillAll, kKillOne, kFullDisk };

// An operation that was not completed.
struct Interruption {
  Misfortune misfortune = Misfortune::kKillAll;
  FileOperation operation;
  // How many bytes of a write reached the file.
  int64_t written = 0;
};

// "kill_all", "kill_one", "full_disk".
const std::vector<std::string>& MisfortuneNames();

// As in reports: "mkdir", "write".
std::string_view Name(FileOperation::Kind kind);

// "the rename of a.tmp to a".
std::string Describe(const FileOperation& operation);

// A file, a link or an empty folder. Folders end in a slash.
struct FolderEntry {
  std::string path;
  int64_t bytes = 0;

  bool operator==(const FolderEntry&) const = default;
};

// Everything under `folder`, by name. Links are not followed.
std::vector<FolderEntry> ListEntries(const fs::path& folder);

}  // namespace shardcheck
