#include "harness/checkpoints/model_folder.h"

#include <fcntl.h>

#include <cstdio>

#include "harness/base/json.h"

namespace shardcheck {
namespace {

int64_t SizeOf(const Entry* entry) {
  return entry->tensor()->values().size() * entry->tensor()->values().width();
}

bool IsModelWeights(const std::string& name) {
  const bool numbered = name.starts_with("model-") && name.find("-of-") != std::string::npos;
  return name == "model.safetensors" || name == "model.safetensors.index.json" ||
         (numbered && name.ends_with(".safetensors"));
}

// Swaps two folders, in one step where the file system can.
void Exchange(const fs::path& fresh, const fs::path& out) {
  if (renameat2(AT_FDCWD, fresh.c_str(), AT_FDCWD, out.c_str(), RENAME_EXCHANGE) == 0) return;
  const fs::path aside = HiddenName(out.parent_path());
  RenameInto(out, aside, false);
  RenameInto(fresh, out, false);
  RenameInto(aside, fresh, false);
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

std::map<std::string, std::string> ReadCompanions(const fs::path& folder, bool dequantized) {
  const fs::path config = folder / "config.json";
  std::map<std::string, std::string> files = {{"config.json", ReadFile(config)}};
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    for (const char* word :
         {"config.json", "token", "vocab", "merges.txt", "chat_template", "piece."}) {
      const bool is_data = name.ends_with(".safetensors") || name.ends_with(".pt");
      if (name.find(word) == std::string::npos || is_data || !entry.is_regular_file(error))
        continue;
      files.emplace(name, ReadFile(entry.path()));
    }
  }
  if (!dequantized) return files;
  Decoding(config, "configuration", [&] {
    Json fields = ParseJson(files["config.json"]);
    if (fields.value("quantization_config", Json::object()).value("load_in_4bit", false)) {
      fields.erase("quantization_config");
      files["config.json"] = Dump(fields, 2) + "\n";
    }
  });
  return files;
}

void PublishFolder(std::deque<Draft>& drafts, const fs::path& out, bool overwrite) {
  const fs::path fresh = HiddenName(out.parent_path());
  std::error_code ignored;
  try {
    fs::create_directory(fresh);
    for (Draft& draft : drafts) draft.Publish(fresh / draft.destination().filename(), false);
    if (overwrite && fs::exists(out)) {
      for (const fs::directory_entry& old : fs::directory_iterator(out)) {
        const fs::path kept = fresh / old.path().filename();
        if (IsModelWeights(kept.filename()) || fs::exists(kept)) continue;
        fs::copy(old.path(), kept,
                 fs::copy_options::recursive | fs::copy_options::create_hard_links |
                     fs::copy_options::copy_symlinks);
      }
      Exchange(fresh, out);
    } else {
      // A rename replaces no folder but an empty one.
      RenameInto(fresh, out, true);
    }
  } catch (const fs::filesystem_error& error) {
    fs::remove_all(fresh, ignored);
    throw BadInput(fmt::format("cannot write {}: {}", out.string(), error.code().message()));
  } catch (const BadInput&) {
    fs::remove_all(fresh, ignored);
    throw;
  }
  fs::remove_all(fresh, ignored);
}

}  // namespace shardcheck
