#pragma once

#include <string_view>

#include "harness/core/base/files.h"

namespace shardcheck {

// A file that is being written. Where the file system allows, it has no name until it is published,
// so that not even SIGKILL leaves a part of it; elsewhere it has a hidden one. All methods throw
// BadInput that names the destination.
class Draft {
 public:
  // `folder` must exist, on the file system of `destination`. Others get no permission that is not
  // in `allowed`, that the umask takes away, or that a file at `destination` denies them.
  Draft(const fs::path& folder, fs::path destination, fs::perms allowed);
  ~Draft();
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  const fs::path& destination() const { return destination_; }

  // Claims the space, so that a full disk shows before the work.
  void Reserve(int64_t size) const;
  // Any thread may call this.
  void WriteAt(int64_t offset, std::string_view bytes) const;
  // Waits until it is on the disk.
  void Flush() const;
  fs::path ReadablePath() const;
  // Gives it a name, which must be on the same file system.
  void Publish(const fs::path& path, bool overwrite);

 private:
  fs::path destination_;
  fs::path hidden_;
  bool named_ = false;
  int descriptor_;
};

// A name in `folder` that nothing else uses, and that readers pass over.
fs::path HiddenName(const fs::path& folder);

// Renames in one step. Without `overwrite`, it fails if `to` exists. Throws BadInput.
void RenameInto(const fs::path& from, const fs::path& to, bool overwrite);

}  // namespace shardcheck
