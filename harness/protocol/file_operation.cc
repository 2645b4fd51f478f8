#include "harness/protocol/file_operation.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "harness/core/base/text.h"

namespace shardcheck {

const std::vector<std::string>& MisfortuneNames() {
  static const std::vector<std::string> names = {"kill_all", "kill_one", "full_disk"};
  return names;
}

std::string_view Name(FileOperation::Kind kind) {
  constexpr std::array kNames = {"mkdir", "create", "write", "resize",
                                 "mmap",  "rename", "link",  "remove"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string Describe(const FileOperation& operation) {
  using enum FileOperation::Kind;
  const std::string& path = operation.path;
  switch (operation.kind) {
    case kMakeFolder:
      return "the creation of the folder " + path;
    case kCreate:
      return fmt::format("the opening of {} for writing", path);
    case kWrite:
      return operation.bytes > 0
                 ? fmt::format("a write of {} to {}", Counted(operation.bytes, "byte"), path)
                 : "a write to " + path;
    case kResize:
      return "the resizing of " + path;
    case kMap:
      return fmt::format("the mapping of {} into memory", path);
    case kRename:
      return fmt::format("the rename of {} to {}", operation.from, path);
    case kLink:
      return "the creation of the link " + path;
    default:
      return "the removal of " + path;
  }
}

std::vector<FolderEntry> ListEntries(const fs::path& folder) {
  std::vector<FolderEntry> entries;
  std::error_code failed;
  for (fs::recursive_directory_iterator at(folder, failed), end; at != end; at.increment(failed)) {
    const std::string path = at->path().lexically_relative(folder);
    std::error_code gone;
    const fs::file_status status = at->symlink_status(gone);
    if (!fs::is_directory(status)) {
      const uintmax_t bytes = fs::is_regular_file(status) ? at->file_size(gone) : 0;
      entries.push_back({path, gone ? 0 : static_cast<int64_t>(bytes)});
    } else if (fs::is_empty(at->path(), gone)) {
      entries.push_back({path + "/"});
    }
  }
  std::ranges::sort(entries, {}, &FolderEntry::path);
  return entries;
}

}  // namespace shardcheck
