#include "harness/checkpoint/formats/folder_layouts.h"

#include "harness/checkpoint/formats/dcp.h"
#include "harness/checkpoint/formats/megatron.h"
#include "harness/checkpoint/formats/name_words.h"
#include "harness/checkpoint/formats/rank_files.h"
#include "harness/checkpoint/formats/safetensors_shards.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/checkpoint/formats/whole_files.h"
#include "harness/checkpoint/formats/zero.h"
#include "harness/checkpoint/formats/zero_universal.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

using Numbering = FileSeries::Numbering;

FileSeries OnlySeries(const Listing& listing, const Names& names) {
  const std::vector<FileSeries> all = GroupIntoSeries(listing.folder, names);
  if (all.size() == 1) return all.front();
  Names patterns;
  for (const FileSeries& series : all) patterns.push_back(series.Pattern());
  throw Ambiguous(listing.folder, patterns);
}

// For ranks that save no DTensors, or whose names do not say "rank".
bool HoldsShards(const FileSeries& series) {
  const FileRange range = OpenPart(series.first());
  return Naming(series.first(), [&] {
    const Container container = Sniff(range);
    const bool is_torch = container == Container::kLegacyTorch ||
                          (container == Container::kZip && ZipReader(range).Has("data.pkl"));
    return is_torch && IsRankFile(TorchFile(range));
  });
}

std::optional<Checkpoint> TryDcp(const Listing& listing, const ReadOptions& options) {
  if (listing.Has(".metadata")) {
    Checkpoint checkpoint = ReadDcp({listing.folder / ".metadata"}, options);
    RequireNotMegatrons(listing, checkpoint);
    return checkpoint;
  }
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
    if (damaged == nullptr || !damaged->has_hole) continue;
    const int64_t next = std::ssize(series.names);
    throw BadFile(listing.folder / series.NameOf(next),
                  fmt::format("it is missing, as is __{}_0.distcp: '{}': {}", next, entry.key,
                              damaged->problem));
  }
  return checkpoint;
}

// The first of the names that is there, as a file or as an index.
std::optional<Checkpoint> TryNames(const Listing& listing, const Names& names,
                                   const ReadOptions& options) {
  for (const std::string& name : names) {
    const std::string index = name + ".index.json";
    // A second save into one folder leaves both, and either may be the newer.
    if (listing.Has(name) && listing.Has(index)) {
      Checkpoint indexed = ReadIndexed(listing.folder / index, options);
      if (indexed.files.front() == listing.folder / name) return indexed;
      throw Ambiguous(listing.folder, {name, index});
    }
    if (listing.Has(name)) return ReadWholeFile(listing.folder / name, options);
    if (listing.Has(index)) return ReadIndexed(listing.folder / index, options);
  }
  return std::nullopt;
}

// In the order in which transformers and diffusers look for them.
std::optional<Checkpoint> TryHuggingFace(const Listing& listing, const ReadOptions& options) {
  return TryNames(listing,
                  {"model.safetensors", "diffusion_pytorch_model.safetensors", "pytorch_model.bin",
                   "diffusion_pytorch_model.bin"},
                  options);
}

// torchtune saves an adapter beside the model into which it is merged.
std::optional<Checkpoint> TryAdapter(const Listing& listing, const ReadOptions& options) {
  const Names merged = listing.Where([](const std::string& name) {
    return name.starts_with("hf_model_") || name.starts_with("meta_model_") ||
           name.starts_with("torchtune_model_") || name.starts_with("model-");
  });
  if (!merged.empty()) return std::nullopt;
  return TryNames(listing, {"adapter_model.safetensors", "adapter_model.bin"}, options);
}

std::optional<Checkpoint> TryOtherIndex(const Listing& listing, const ReadOptions& options) {
  const Names indexes = listing.Ending(".index.json");
  if (indexes.size() > 1) throw Ambiguous(listing.folder, indexes);
  if (indexes.empty()) return std::nullopt;
  return ReadIndexed(listing.folder / indexes.front(), options);
}

std::optional<Checkpoint> TryDcpSafetensors(const Listing& listing, const ReadOptions&) {
  std::vector<fs::path> shards;
  for (const std::string& name : listing.Ending(".safetensors")) {
    if (name.starts_with("shard-") && name.find("-model-") != std::string::npos) {
      shards.push_back(listing.folder / name);
    }
  }
  if (shards.empty()) return std::nullopt;
  return ReadSafetensorsShards(shards);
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
  if (listing.HasFolder("zero")) return ReadZeroUniversal(model_files, options);
  const fs::path& path = model_files.front();
  if (Naming(path,
             [&] { return TorchFile(OpenPart(path)).root().Find("param_shapes").is_none(); })) {
    return ReadWholeFile(path, options);
  }
  throw BadInput("its files zero_pp_rank_*_optim_states.pt are missing, and they hold the weights");
}

// DTensors say where they belong, so their files may be named in any way: rank_0/model.pt, or
// model_dp0_tp1.pt.
std::optional<Checkpoint> TryOtherRankNames(const Listing& listing, const ReadOptions& options) {
  const auto names_rank = [](const std::string& name) {
    return HasWord(name, {"dp", "tp", "pp", "ep", "cp"}) && !HasWord(name, {"rank"});
  };
  Names names = listing.Where(names_rank);
  for (const std::string& folder : listing.folders) {
    if (!HasWord(folder, {"rank"}) && !names_rank(folder)) continue;
    for (const std::string& name : List(listing.folder / folder).files)
      names.push_back(folder + "/" + name);
  }
  std::erase_if(names, [&](const std::string& name) {
    return NamesTrainerState(fs::path(name).filename().string()) ||
           !IsDataFile(listing.folder / name);
  });
  const auto is_alike = [&](const std::string& name) {
    return WithoutNumbers(name) == WithoutNumbers(names.front()) &&
           (!SuggestsStep(name) || StepNumber(name) == StepNumber(names.front()));
  };
  if (names.size() < 2 || !std::all_of(names.begin(), names.end(), is_alike) ||
      !HoldsShards({.folder = listing.folder, .names = {{0, names.front()}}})) {
    return std::nullopt;
  }
  // Numbers that are not padded sort by their length first.
  std::stable_sort(names.begin(), names.end(),
                   [](auto& a, auto& b) { return a.size() < b.size(); });
  RankFiles files;
  for (const std::string& name : names) files.paths.push_back(listing.folder / name);
  return ReadRankFiles(files, options);
}

// Llama's own releases: consolidated.00.pth, consolidated.01.pth, ...
std::optional<Checkpoint> TryLlama(const Listing& listing, const ReadOptions& options) {
  const Names names = listing.Where([](const std::string& name) {
    return name.starts_with("consolidated.") && name.find_first_of("0123456789") == 13;
  });
  if (names.empty() || (names.size() == 1 && names.front().starts_with("consolidated.00."))) {
    return std::nullopt;
  }
  std::vector<RankPart> ranks;
  for (const fs::path& path : OnlySeries(listing, names).Complete(0)) {
    ranks.push_back({path.stem(), path});
  }
  Checkpoint checkpoint = ReadRanksApart(ranks, options);
  checkpoint.format = "llama-ranks";
  return checkpoint;
}

// Among steps, the last is the likely one. Among other things, any example could mislead.
std::string SuggestNewest(const fs::path& folder, const Names& choices) {
  const auto is_alike = [&](const std::string& name) {
    return WithoutNumbers(name) == WithoutNumbers(choices.front());
  };
  if (!std::all_of(choices.begin(), choices.end(), is_alike)) return {};
  const auto newest = std::max_element(choices.begin(), choices.end(), [](auto& a, auto& b) {
    return StepNumber(a) < StepNumber(b);
  });
  return ", such as " + ShellWord((folder / *newest).string());
}

}  // namespace

Ambiguous::Ambiguous(const fs::path& folder, Names choices)
    : BadFile(folder, fmt::format("it holds several steps or models, or files of different saves "
                                  "({}); give the one that you mean{}",
                                  QuotedFew(choices), SuggestNewest(folder, choices))),
      folder_(folder),
      choices_(std::move(choices)) {}

std::optional<Checkpoint> ReadKnownLayout(const Listing& listing, const ReadOptions& options) {
  for (const auto reader :
       {TryMegatronDist, TryDcp, TryHuggingFace, TryAdapter, TryOtherIndex, TryDcpSafetensors,
        TryZero, TryMegatronRanks, TryLlama, TryOtherRankNames}) {
    if (std::optional<Checkpoint> checkpoint = reader(listing, options)) return checkpoint;
  }
  return std::nullopt;
}

bool IsOneModel(const FileSeries& series) {
  if (series.numbering != Numbering::kUnknown || series.names.size() == 1) return true;
  try {
    return HoldsShards(series);
  } catch (const BadInput&) {
    return false;
  }
}

Checkpoint ReadSeries(const FileSeries& series, const ReadOptions& options) {
  const fs::path first = series.first();
  const int64_t lowest = series.names.begin()->first;
  if (series.numbering == Numbering::kUnknown && series.names.size() == 1) {
    return ReadWholeFile(first, options);
  }
  const bool ranked = series.numbering == Numbering::kRanks;
  const bool is_safetensors = Sniff(OpenPart(first)) == Container::kSafetensors;
  if (!is_safetensors && (ranked || HoldsShards(series))) {
    const int64_t start = !ranked && lowest == 1 ? 1 : 0;
    const std::vector<fs::path> paths = series.Complete(start);
    return ReadRankFiles({paths, series.NameOf(start + std::ssize(paths))}, options);
  }
  if (series.numbering == Numbering::kOpenParts) {
    Checkpoint checkpoint = ReadParts(series.Complete(1), options);
    checkpoint.notes.emplace_back("their names give no count, so a lost last file would not show");
    return checkpoint;
  }
  if (series.total) return ReadParts(series.Complete(lowest == 0 ? 0 : 1), options);
  if (ranked) {
    std::vector<RankPart> ranks;
    for (const fs::path& path : series.Complete(0)) ranks.push_back({path.stem(), path});
    return ranks.size() == 1 ? ReadWholeFile(first, options) : ReadRanksApart(ranks, options);
  }
  Names names;
  for (const auto& [number, name] : series.names) names.push_back(name);
  throw Ambiguous(series.folder, names);
}

}  // namespace shardcheck
