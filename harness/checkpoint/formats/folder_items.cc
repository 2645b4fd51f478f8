#include "harness/checkpoint/formats/folder_items.h"

#include <set>
#include <unordered_map>

#include "harness/checkpoint/formats/folder_layouts.h"
#include "harness/checkpoint/formats/name_words.h"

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
  // Accelerate's further models, whichever format it saved them in.
  if (WithoutNumbers(prefix) == "pytorch_model_#") prefix.erase(0, prefix.find("model"));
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

}  // namespace

std::vector<FolderItem> ItemsOf(const Listing& listing, const std::vector<fs::path>& read) {
  const std::set<std::string> taken = TopNames(listing.folder, read);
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

}  // namespace shardcheck
