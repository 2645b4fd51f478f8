#include "harness/checkpoint/tools/model_folder.h"

#include <sys/stat.h>

#include <cerrno>
#include <cstring>

#include "harness/checkpoint/formats/listing.h"
#include "harness/checkpoint/formats/name_words.h"
#include "harness/core/base/json.h"

namespace shardcheck {
namespace {

int64_t SizeOf(const Entry* entry) { return entry->tensor()->size_bytes(); }

bool IsModelWeights(const std::string& name) {
  return name == "model.safetensors" || name == "model.safetensors.index.json" ||
         WithoutNumbers(name) == "model-#-of-#.safetensors";
}

void PublishAs(Draft& draft, const fs::path& path) {
  std::error_code ignored;  // The rename then says what is wrong.
  fs::create_directories(path.parent_path(), ignored);
  draft.Publish(path, false);
}

}  // namespace

std::vector<WeightsFile> SplitIntoFiles(std::span<const Entry* const> entries, int64_t bytes_max) {
  std::vector<WeightsFile> files;
  while (!entries.empty()) {
    size_t count = 1;
    for (int64_t bytes = SizeOf(entries[0]); count < entries.size(); ++count) {
      bytes += SizeOf(entries[count]);
      if (bytes > bytes_max) break;
    }
    files.push_back({"model.safetensors", entries.first(count)});
    entries = entries.subspan(count);
  }
  for (size_t i = 0; files.size() > 1 && i < files.size(); ++i) {
    files[i].name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, files.size());
  }
  return files;
}

std::string IndexOf(const std::vector<WeightsFile>& files) {
  std::string map;
  int64_t total = 0;
  for (const WeightsFile& file : files) {
    for (const Entry* entry : file.entries) {
      map += fmt::format("{}\n    {}: \"{}\"", map.empty() ? "" : ",", Dump(entry->key), file.name);
      total += SizeOf(entry);
    }
  }
  return fmt::format(
      "{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{{}\n  }}\n}}\n", total,
      map);
}

void PublishNewFolder(FolderDrafts& drafts, const fs::path& out, fs::perms allowed) {
  const fs::path fresh = HiddenName(out.parent_path());
  std::error_code ignored;
  try {
    if (mkdir(fresh.c_str(), 0700 | static_cast<mode_t>(allowed & fs::perms::all)) != 0) {
      throw BadInput(fmt::format("cannot write {}: {}", out.string(), std::strerror(errno)));
    }
    for (auto& [name, draft] : drafts) PublishAs(draft, fresh / name);
    RenameInto(fresh, out, false);
  } catch (...) {
    fs::remove_all(fresh, ignored);
    throw;
  }
}

void PublishIntoFolder(FolderDrafts& drafts, const fs::path& out) {
  Names replaced = List(out).Where(IsModelWeights);
  for (const auto& [name, draft] : drafts) {
    std::error_code error;
    const fs::file_status old = fs::symlink_status(out / name, error);
    if (fs::is_directory(old)) {
      throw BadInput(fmt::format("cannot write {}: it is a folder", (out / name).string()));
    }
    if (fs::exists(old) && !IsModelWeights(name)) replaced.push_back(name);
  }
  std::vector<std::pair<fs::path, fs::path>> set_aside;
  std::vector<fs::path> published;
  std::error_code ignored;
  try {
    for (const std::string& name : replaced) {
      const fs::path aside = HiddenName(out);
      RenameInto(out / name, aside, false);
      set_aside.emplace_back(aside, out / name);
    }
    // The weights come last, so that they are never there without their configuration.
    for (const bool weights : {false, true}) {
      for (auto& [name, draft] : drafts) {
        if (IsModelWeights(name) != weights) continue;
        PublishAs(draft, out / name);
        published.push_back(out / name);
      }
    }
  } catch (...) {
    for (const fs::path& path : published) fs::remove(path, ignored);
    for (const auto& [aside, path] : set_aside) fs::rename(aside, path, ignored);
    throw;
  }
  for (const auto& [aside, path] : set_aside) fs::remove(aside, ignored);
}

}  // namespace shardcheck
