#pragma once

#include <map>
#include <optional>
#include <string>

#include "harness/checkpoint/formats/element_type.h"
#include "harness/checkpoint/formats/pickle.h"
#include "harness/checkpoint/formats/zip.h"

namespace shardcheck {

// The zip entry by which `consolidate` marks a file that it left all but tensors out of.
inline constexpr std::string_view kTensorsOnlyRecord = ".data/tensors_only";

struct Storage {
  // Null for a class that is not known, such as a quantised tensor's.
  const ElementType* type;
  FileRange range;
};

// What torch.save wrote, as a zip or in the legacy format. All methods throw BadInput.
class TorchFile {
 public:
  explicit TorchFile(const FileRange& range);
  // The tuple of tensors that a TorchScript archive's code refers to. Requires such an archive.
  TorchFile Constants() const { return TorchFile(range_, "constants"); }

  const Pickle& pickle() const { return *pickle_; }
  Pickled root() const { return pickle_->root(); }
  bool is_legacy() const { return !zip_; }
  bool is_script() const { return HasRecord("constants.pkl"); }
  bool HasRecord(std::string_view name) const { return zip_ && zip_->Has(name); }
  std::string name() const { return range_.file->name(); }

  // The bytes that a persistent id stands for. They stay readable after this object is gone.
  Storage FindStorage(Pickled id) const;

 private:
  // A zip has the pickle `archive`.pkl, with its storages in the folder `archive`.
  TorchFile(const FileRange& range, const char* archive);
  void ReadLegacy(const FileRange& range);

  FileRange range_;
  const char* archive_;
  std::optional<ZipReader> zip_;
  std::optional<Pickle> pickle_;
  std::map<std::string_view, FileRange> legacy_storages_;
};

}  // namespace shardcheck
