#include "harness/formats/folder_items.h"

#include <set>
#include <unordered_map>

#include "harness/formats/folder_layouts.h"
#include "harness/formats/name_words.h"

namespace shardcheck {
namespace {

// The same for saves of any world size, and for one file or several.
std::string PrefixOf(const FileSeries& series) {
  std::string prefix = series.prefix;
  if (series.numbering == FileSeries::Numbering::kUnknown && series.names.size() == 1) {
    prefix = series.first().stem();
  } else {
    prefix.resize(std::min({prefix.size(), prefix.find("world_size"), prefix.rfind("rank")}));
    prefix.erase(prefix.find_last_not_of("-_.") + 1);
  }
  // "model.fp16" would put its keys under the main model's own "model.".
  std::replace(prefix.begin(), prefix.end(), '.', '_');
  return prefix.empty() ? series.Pattern() : prefix;
}

void AddSeries(const FileSeries& series, std::vector<FolderItem>& items) {
  if (IsOneModel(series)) {
    items.push_back({series.Pattern(), PrefixOf(series), series});
    return;
  }
  for (const auto& [number, name] : series.names) {
    FileSeries single = series;
    single.names = {{number, name}};
    items.push_back({name, PrefixOf(single), single});
  }
}

bool IsWeight(const Entry& entry, bool in_trainer_state, bool in_random_state) {
  if (entry.literal() != nullptr) return false;
  if (HasWord(entry.key, {"optimizer", "optimizers", "optim"})) return false;
  const bool is_random = in_random_state || HasWord(entry.key, {"rng", "random", "generator"});
  if (const StoredTensor* tensor = entry.tensor()) {
    const bool is_float = Info(tensor->type->dtype).mantissa_bits > 0 || !tensor->type->numeric;
    return in_trainer_state ? is_float && tensor->values().size() > 1 : is_float || !is_random;
  }
  const auto* unreadable = std::get_if<Unreadable>(&entry.content);
  const bool is_ranks_own = unreadable != nullptr && !unreadable->misfit_file.empty();
  return !is_ranks_own || !(in_trainer_state || is_random);
}

bool SameSample(const StoredTensor& main, const StoredTensor& other) {
  constexpr int64_t kSampleElements = 256;
  if (main.shape() != other.shape()) return false;
  if (main.type != other.type && !(main.type->numeric && other.type->numeric)) return false;
  const int64_t count = std::min(kSampleElements, main.values().size());
  const int64_t start = (main.values().size() - count) / 2;
  const Tensor first = main.values().Read(start, count);
  const Tensor second = other.values().Read(start, count);
  if (main.type == other.type) return first == second;
  return Cast(first, second.dtype()) == second || Cast(second, first.dtype()) == first;
}

}  // namespace

std::vector<FolderItem> ItemsOf(const Listing& listing, const std::vector<fs::path>& read) {
  std::set<std::string> taken;
  for (const fs::path& path : read) {
    const fs::path inside = path.lexically_relative(listing.folder);
    if (!inside.empty()) taken.insert(inside.begin()->string());
  }
  std::vector<FolderItem> items;
  const Names files = listing.Where([&](const std::string& name) {
    // A rank with nothing to save leaves a data file that DCP's metadata does not name.
    return !taken.contains(name) && !name.ends_with(".distcp") && IsDataFile(listing.folder / name);
  });
  for (const FileSeries& series : GroupIntoSeries(listing.folder, files)) AddSeries(series, items);
  for (const std::string& name : listing.folders) {
    if (taken.contains(name)) continue;
    if (NamesStep(name) || HoldsData(listing.folder / name)) items.push_back({name, name});
  }
  std::unordered_map<std::string, int> uses;
  for (const FolderItem& item : items) ++uses[item.prefix];
  Names resaved;
  for (const FolderItem& item : items) {
    if (uses[item.prefix] > 1 && item.is_ranked() && !NamesTrainerState(item.name)) {
      resaved.push_back(item.name);
    }
  }
  if (resaved.size() > 1) throw Ambiguous(listing.folder, resaved);
  for (FolderItem& item : items) {
    if (uses[item.prefix] > 1) item.prefix = item.name;
  }
  return items;
}

bool HoldsOnlySteps(const fs::path& folder, int depth_left) {
  const std::vector<FolderItem> items = ItemsOf(List(folder), {});
  return !items.empty() && std::all_of(items.begin(), items.end(), [&](const FolderItem& item) {
    return NamesStep(item.name) || item.name == "last.ckpt" ||
           (!item.series && depth_left > 0 && HoldsOnlySteps(folder / item.name, depth_left - 1));
  });
}

bool HoldsWeights(const Checkpoint& checkpoint, std::string_view name) {
  const std::deque<Entry>& entries = checkpoint.entries;
  if (NamesOptimizer(name)) {
    return std::any_of(entries.begin(), entries.end(), [](const Entry& entry) {
      const std::string top = entry.key.substr(0, entry.key.find('.'));
      return entry.tensor() != nullptr && HasWord(top, {"model", "module", "ema"});
    });
  }
  // An optimizer's own state dict has `state` and `param_groups`.
  const bool is_optimizer = std::any_of(entries.begin(), entries.end(), [](const Entry& entry) {
    return entry.key.starts_with("param_groups.");
  });
  const bool in_trainer_state = NamesTrainerState(name);
  const bool in_random_state = HasWord(name, {"rng", "random", "seed", "seeds", "generator"});
  return std::any_of(entries.begin(), entries.end(), [&](const Entry& entry) {
    return !(is_optimizer && entry.key.starts_with("state.")) &&
           IsWeight(entry, in_trainer_state, in_random_state);
  });
}

bool NamesCopy(const FolderItem& item) {
  for (const char* start :
       {"pytorch_model.", "pytorch_model-", "pytorch_model_fsdp.", "pytorch_model_fsdp_0",
        "diffusion_pytorch_model.bin", "diffusion_pytorch_model-", "adapter_model.bin"}) {
    if (item.name.starts_with(start)) return true;
  }
  return item.name.find(".fp16") != std::string::npos ||
         item.name.find(".bf16") != std::string::npos;
}

bool IsCopyOf(const Checkpoint& main, const Checkpoint& other) {
  std::unordered_map<std::string_view, const StoredTensor*> by_key;
  for (const Entry& entry : main.entries) {
    if (entry.tensor() != nullptr) by_key.emplace(entry.key, entry.tensor());
  }
  // One format leaves out tied weights and masks that the other holds.
  size_t shared = 0;
  for (const Entry& entry : other.entries) {
    const auto own = by_key.find(entry.key);
    if (own == by_key.end() || entry.tensor() == nullptr) continue;
    if (!SameSample(*own->second, *entry.tensor())) return false;
    ++shared;
  }
  return 2 * shared > other.entries.size();
}

}  // namespace shardcheck
