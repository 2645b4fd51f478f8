#include "harness/checkpoint/formats/listing.h"

#include <set>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/name_words.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/checkpoint/formats/zip.h"

namespace shardcheck {
namespace {

bool HoldsDataWithin(const fs::path& folder, int depth_left) {
  const Listing listing = List(folder);
  const auto is_data = [&](const std::string& name) {
    return name.ends_with(".metadata") || IsDataFile(folder / name);
  };
  const auto holds_data = [&](const std::string& name) {
    return depth_left > 0 && HoldsDataWithin(folder / name, depth_left - 1);
  };
  return std::any_of(listing.files.begin(), listing.files.end(), is_data) ||
         std::any_of(listing.folders.begin(), listing.folders.end(), holds_data);
}

// A link to the folder itself, or to one above it, holds nothing new.
bool LeadsBack(const fs::directory_entry& entry) {
  std::error_code error;
  if (!entry.is_symlink(error)) return false;
  const fs::path target = fs::canonical(entry.path(), error);
  const fs::path here = fs::canonical(entry.path().parent_path(), error);
  return std::mismatch(target.begin(), target.end(), here.begin(), here.end()).first ==
         target.end();
}

}  // namespace

Listing List(const fs::path& folder) {
  Listing listing{folder};
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error), end;
       !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::error_code ignored;
    // Hidden names are drafts, caches and other systems' sidecars.
    if (name.starts_with('.') && name != ".metadata") continue;
    if (name == "lost+found" || name == "__MACOSX") continue;
    if (!entry->is_directory(ignored)) {
      listing.files.push_back(name);
    } else if (!LeadsBack(*entry)) {
      listing.folders.push_back(name);
    }
  }
  RequireDescriptors(error.value(), folder);
  if (error) throw BadFile(folder, error.message());
  std::sort(listing.files.begin(), listing.files.end());
  std::sort(listing.folders.begin(), listing.folders.end());
  return listing;
}

std::set<std::string> TopNames(const fs::path& folder, const std::vector<fs::path>& paths) {
  std::set<std::string> names;
  for (const fs::path& path : paths) {
    const fs::path inside = path.lexically_relative(folder);
    if (!inside.empty()) names.insert(inside.begin()->string());
  }
  return names;
}

bool IsDataFile(const fs::path& path) {
  static const std::set<fs::path> extensions = {".pt",     ".pth",  ".ckpt", ".safetensors",
                                                ".distcp", ".gguf", ".npy",  ".npz"};
  if (extensions.contains(path.extension())) return true;
  // Token lists and other programs' weights end in .bin too.
  const bool is_bin = path.extension() == ".bin";
  const std::string name = path.filename();
  if (is_bin && (name.find("pytorch_") != std::string::npos || name.starts_with("adapter_"))) {
    return true;
  }
  const bool may_be_data = is_bin || name.ends_with(".pkl") || name.ends_with(".pth.tar");
  try {
    const FileRange range = OpenRange(path);
    switch (Sniff(range)) {
      case Container::kZip:
        return is_bin || ZipReader(range).Has("data.pkl");
      case Container::kSafetensors:
      case Container::kLegacyTorch:
      case Container::kGguf:
      case Container::kNpy:
        return true;
      case Container::kEmpty:
      case Container::kLfsPointer:
        return may_be_data;
      default:
        return false;
    }
  } catch (const BadInput&) {
    return may_be_data;
  }
}

bool IsForeignWeights(const fs::path& path) {
  static const std::set<fs::path> extensions = {".bin",  ".h5",  ".keras", ".msgpack",
                                                ".onnx", ".ot",  ".pb",    ".pkl",
                                                ".pt2",  ".pte", ".nemo",  ".tflite"};
  std::error_code error;
  return extensions.contains(path.extension()) && fs::is_regular_file(path, error) &&
         !NamesTrainerState(path.filename().string()) && !IsDataFile(path);
}

bool HoldsData(const fs::path& folder) { return HoldsDataWithin(folder, kFolderDepthMax); }

}  // namespace shardcheck
