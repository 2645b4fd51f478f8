#include "harness/formats/folder.h"

#include <algorithm>
#include <set>

#include "harness/base/text.h"
#include "harness/formats/dcp.h"
#include "harness/formats/file_series.h"
#include "harness/formats/rank_files.h"
#include "harness/formats/safetensors_shards.h"
#include "harness/formats/sniff.h"
#include "harness/formats/whole_files.h"
#include "harness/formats/zero.h"

namespace shardcheck {
namespace {

using Names = std::vector<std::string>;

struct Listing {
  fs::path folder;
  // Sorted.
  Names files;
  Names folders;

  bool Has(const std::string& name) const {
    return std::binary_search(files.begin(), files.end(), name);
  }
  template <typename Predicate>
  Names Where(Predicate holds) const {
    Names names;
    std::copy_if(files.begin(), files.end(), std::back_inserter(names), holds);
    return names;
  }
  Names Ending(std::string_view suffix) const {
    return Where([&](const std::string& name) { return name.ends_with(suffix); });
  }
};

Listing List(const fs::path& folder) {
  Listing listing{folder};
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error), end;
       !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::error_code ignored;
    // Hidden names are drafts, caches and other systems' sidecars, but for DCP's.
    if (name.starts_with('.') && name != ".metadata") continue;
    (entry->is_directory(ignored) ? listing.folders : listing.files).push_back(name);
  }
  if (error) throw BadFile(folder, error.message());
  std::sort(listing.files.begin(), listing.files.end());
  std::sort(listing.folders.begin(), listing.folders.end());
  return listing;
}

// A damaged file has only its name to show that it belongs to the checkpoint.
bool IsDataFile(const fs::path& path) {
  for (const char* extension : {".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".distcp"}) {
    if (path.extension() == extension) return true;
  }
  try {
    const FileRange range = OpenRange(path);
    const Container container = Sniff(range);
    if (container == Container::kZip) return ZipReader(range).Find("data.pkl").has_value();
    return container == Container::kSafetensors || container == Container::kLegacyTorch;
  } catch (const BadInput&) {
    return false;
  }
}

Names DataFiles(const Listing& listing) {
  return listing.Where([&](const std::string& name) { return IsDataFile(listing.folder / name); });
}

constexpr int kDepthMax = 2;

// A subfolder that cannot be listed, such as lost+found, holds nothing that could be read.
bool HoldsData(const fs::path& folder, int depth) {
  try {
    const Listing listing = List(folder);
    const auto is_data = [&](const std::string& name) {
      return name.ends_with(".metadata") || IsDataFile(folder / name);
    };
    const auto holds_data = [&](const std::string& name) {
      return depth < kDepthMax && HoldsData(folder / name, depth + 1);
    };
    return std::any_of(listing.files.begin(), listing.files.end(), is_data) ||
           std::any_of(listing.folders.begin(), listing.folders.end(), holds_data);
  } catch (const BadFile&) {
    return false;
  }
}

Names DataFolders(const Listing& listing) {
  Names names = listing.folders;
  std::erase_if(names,
                [&](const std::string& name) { return !HoldsData(listing.folder / name, 0); });
  return names;
}

[[noreturn]] void RefuseSeveral(const Names& names) {
  throw BadInput(fmt::format(
      "it holds several steps, or files of different saves ({}); give the one that you mean",
      QuotedFew(names)));
}

Names FirstNames(const std::vector<FileSeries>& all) {
  Names names;
  for (const FileSeries& series : all) names.push_back(series.names.begin()->second);
  return names;
}

FileSeries OnlySeries(const Listing& listing, const Names& names) {
  const std::vector<FileSeries> all = GroupIntoSeries(listing.folder, names);
  if (all.size() != 1) RefuseSeveral(FirstNames(all));
  return all.front();
}

std::optional<Checkpoint> TryDcp(const Listing& listing, const ReadOptions& options) {
  if (listing.Has(".metadata")) return ReadDcp({listing.folder / ".metadata"}, options);
  const Names data = listing.Ending(".distcp");
  if (data.empty()) return std::nullopt;
  if (listing.Ending(".metadata").empty()) {
    throw BadFile(listing.folder / ".metadata", "it is missing, so the save did not finish");
  }
  // Without collectives, each rank describes its own files.
  for (const std::string& name : data) {
    OpenPart(listing.folder / (name.substr(0, name.rfind('_')) + ".metadata"));
  }
  const FileSeries series = OnlySeries(listing, listing.Ending(".metadata"));
  Checkpoint checkpoint = ReadDcp(series.Complete(0), options);
  // Nothing records the world's size, so only a hole shows that the last rank is gone.
  for (const Entry& entry : checkpoint.entries) {
    const auto* damaged = std::get_if<DamagedTensor>(&entry.content);
    if (damaged == nullptr || damaged->problem.find("hole") == std::string::npos) continue;
    const int64_t next = std::ssize(series.names);
    throw BadFile(listing.folder / series.NameOf(next),
                  fmt::format("it is missing, as is __{}_0.distcp: '{}': {}", next, entry.key,
                              damaged->problem));
  }
  return checkpoint;
}

// In the order in which transformers, diffusers and PEFT look for them.
std::optional<Checkpoint> TryHuggingFace(const Listing& listing, const ReadOptions& options) {
  for (const std::string name :
       {"model.safetensors", "diffusion_pytorch_model.safetensors", "adapter_model.safetensors",
        "pytorch_model.bin", "diffusion_pytorch_model.bin", "adapter_model.bin"}) {
    if (listing.Has(name)) return ReadWholeFile(listing.folder / name, options);
    if (listing.Has(name + ".index.json")) {
      return ReadIndexed(listing.folder / (name + ".index.json"), options);
    }
  }
  const Names indexes = listing.Ending(".index.json");
  if (indexes.size() > 1) RefuseSeveral(indexes);
  if (!indexes.empty()) return ReadIndexed(listing.folder / indexes.front(), options);
  std::vector<fs::path> shards;
  for (const std::string& name : listing.Ending(".safetensors")) {
    if (name.starts_with("shard-") && name.find("-model-") != std::string::npos) {
      shards.push_back(listing.folder / name);
    }
  }
  if (!shards.empty()) return ReadSafetensorsShards(shards);
  return std::nullopt;
}

std::optional<Checkpoint> TryZero(const Listing& listing, const ReadOptions& options) {
  const Names model = listing.Ending("_model_states.pt");
  const Names optimizer = listing.Ending("_optim_states.pt");
  if (model.empty() && optimizer.empty()) return std::nullopt;
  for (const Names& names : {model, optimizer}) {
    for (const std::string& name : names) {
      if (name.find("mp_rank_00_") != std::string::npos && !name.starts_with("expp_")) continue;
      throw BadFile(listing.folder / name,
                    "DeepSpeed's tensor, pipeline and expert parallel files are not supported");
    }
  }
  if (model.empty()) throw BadInput("its file *mp_rank_00_model_states.pt is missing");
  const std::vector<fs::path> model_files = OnlySeries(listing, model).Complete(0);
  if (!optimizer.empty()) {
    return ReadZero(model_files, OnlySeries(listing, optimizer).Complete(0), options);
  }
  const fs::path& path = model_files.front();
  if (Naming(path,
             [&] { return TorchFile(OpenPart(path)).root().Find("param_shapes").is_none(); })) {
    return ReadWholeFile(path, options);
  }
  throw BadInput("its files zero_pp_rank_*_optim_states.pt are missing, and they hold the weights");
}

Checkpoint ReadSeries(const FileSeries& series, const ReadOptions& options) {
  const fs::path first = series.first();
  const int64_t lowest = series.names.begin()->first;
  const bool is_safetensors = Sniff(OpenPart(first)) == Container::kSafetensors;
  if (!series.ranked && !series.total && series.names.size() == 1) {
    return ReadWholeFile(first, options);
  }
  if (!is_safetensors &&
      (series.ranked || Naming(first, [&] { return IsRankFile(TorchFile(OpenPart(first))); }))) {
    const int64_t start = !series.ranked && lowest == 1 ? 1 : 0;
    const std::vector<fs::path> paths = series.Complete(start);
    return ReadRankFiles({paths, series.NameOf(start + std::ssize(paths))}, options);
  }
  if (series.total) return ReadParts(series.Complete(lowest == 0 ? 0 : 1), options);
  Names names;
  for (const auto& [number, name] : series.names) names.push_back(name);
  RefuseSeveral(names);
}

// Other loose files may be only a scheduler's state or a random seed.
bool IsRanksModel(const FileSeries& series) {
  if (!series.ranked) return false;
  if (series.prefix.starts_with("model")) return true;
  const FileRange range = OpenPart(series.first());
  return Sniff(range) != Container::kSafetensors &&
         Naming(series.first(), [&] { return IsRankFile(TorchFile(range)); });
}

std::optional<Checkpoint> TryLooseFiles(const Listing& listing, const ReadOptions& options) {
  std::vector<FileSeries> all = GroupIntoSeries(listing.folder, DataFiles(listing));
  if (all.empty()) return std::nullopt;
  // Ranks' files come before what lies beside them, and the model's before the optimizer's.
  const auto prefer = [&](auto holds) {
    if (std::any_of(all.begin(), all.end(), holds)) std::erase_if(all, std::not_fn(holds));
  };
  prefer([](const FileSeries& series) { return series.ranked; });
  prefer([](const FileSeries& series) { return series.prefix.starts_with("model"); });
  const Names folders = DataFolders(listing);
  if (!folders.empty() && (all.size() > 1 || !IsRanksModel(all.front()))) {
    throw BadInput(
        fmt::format("it holds several steps or parts, in subfolders ({}) and files ({}); give the "
                    "one that you mean",
                    QuotedFew(folders), QuotedFew(DataFiles(listing))));
  }
  if (all.size() > 1) RefuseSeveral(FirstNames(all));
  return ReadSeries(all.front(), options);
}

// DeepSpeed keeps steps in subfolders, and the last one's name in the file `latest`.
std::optional<Checkpoint> TryLatest(const Listing& listing, const ReadOptions& options) {
  if (!listing.Has("latest")) return std::nullopt;
  const fs::path path = listing.folder / "latest";
  const FileRange range = OpenPart(path);
  if (range.size > 256) return std::nullopt;
  std::string tag = range.Read(0, range.size, "a name");
  tag.erase(tag.find_last_not_of(" \r\n") + 1);
  const fs::path step = Naming(path, [&] { return PathInside(listing.folder, tag); });
  std::optional<Checkpoint> checkpoint = Naming(step, [&] { return TryZero(List(step), options); });
  if (!checkpoint) return std::nullopt;
  checkpoint->files.push_back(path);
  if (listing.folders.size() > 1)
    checkpoint->notes.push_back(fmt::format("`latest` names {}", tag));
  return checkpoint;
}

void NoteUnread(const Listing& listing, Checkpoint& checkpoint) {
  const std::set<fs::path> read(checkpoint.files.begin(), checkpoint.files.end());
  const Names unread = listing.Where([&](const std::string& name) {
    const fs::path path = listing.folder / name;
    std::error_code error;
    return !read.contains(path) && IsDataFile(path) && fs::file_size(path, error) > 0;
  });
  if (!unread.empty()) checkpoint.notes.push_back("files beside it not read: " + QuotedFew(unread));
  Names folders = DataFolders(listing);
  for (const fs::path& path : read) {
    const fs::path inside = path.lexically_relative(listing.folder);
    if (!inside.empty()) std::erase(folders, inside.begin()->string());
  }
  if (!folders.empty()) checkpoint.notes.push_back("subfolders not read: " + QuotedFew(folders));
}

Checkpoint ReadFolderAt(const fs::path& folder, const ReadOptions& options, int depth) {
  const Listing listing = List(folder);
  for (const auto reader : {TryDcp, TryHuggingFace, TryZero, TryLatest, TryLooseFiles}) {
    std::optional<Checkpoint> checkpoint = Naming(folder, [&] { return reader(listing, options); });
    if (!checkpoint) continue;
    NoteUnread(listing, *checkpoint);
    return *std::move(checkpoint);
  }
  if (listing.folders.size() > 1) Naming(folder, [&] { RefuseSeveral(listing.folders); });
  if (listing.folders.empty() || depth == kDepthMax)
    throw BadFile(folder, "it holds no checkpoint");
  Checkpoint checkpoint = ReadFolderAt(folder / listing.folders.front(), options, depth + 1);
  checkpoint.notes.push_back("read its only subfolder, " + listing.folders.front());
  return checkpoint;
}

}  // namespace

Checkpoint ReadFolder(const fs::path& folder, const ReadOptions& options) {
  return ReadFolderAt(folder, options, 0);
}

std::optional<Checkpoint> ReadRanksByPrefix(const fs::path& prefix, const ReadOptions& options) {
  std::error_code error;
  if (prefix.has_parent_path() && !fs::is_directory(prefix.parent_path(), error)) return {};
  const Listing listing = List(prefix.parent_path());
  const std::string start = prefix.filename();
  std::vector<FileSeries> all = GroupIntoSeries(listing.folder, listing.files);
  std::erase_if(all, [&](const FileSeries& series) {
    return !series.ranked || !series.prefix.starts_with(start) || !IsDataFile(series.first());
  });
  if (all.empty()) return std::nullopt;
  if (all.size() > 1) RefuseSeveral(FirstNames(all));
  return ReadSeries(all.front(), options);
}

}  // namespace shardcheck
