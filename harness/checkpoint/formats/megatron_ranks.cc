// Follows get_checkpoint_name in Megatron-LM's training/checkpointing.py.

#include <cstring>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/megatron.h"
#include "harness/checkpoint/formats/rank_files.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/checkpoint/formats/whole_files.h"
#include "harness/core/base/interrupt.h"

namespace shardcheck {
namespace {

constexpr const char* kRankModelFile = "model_optim_rng.pt";
constexpr const char* kRankOptimizerFile = "distrib_optim.pt";

// What the training arguments say of the save. Without them, it has at least one rank.
struct MegatronArguments {
  int64_t tensor_ranks = 1;
  int64_t stages = 1;
  int64_t expert_ranks = 1;
  bool has_optimizer_file = false;
};

MegatronArguments ReadArguments(const fs::path& path) {
  const TorchFile file(OpenPart(path));
  const Pickled arguments = file.root().Find("args");
  const auto number = [&](const char* name, int64_t unset) {
    const Pickled value = arguments.Find(name);
    const bool is_set = value.is(Pickled::Type::kInt) || value.is(Pickled::Type::kBool);
    return is_set ? std::clamp<int64_t>(value.Int(), unset, kRanksMax) : unset;
  };
  // Converters copy the arguments, and save no optimizer.
  return {.tensor_ranks = number("tensor_model_parallel_size", 1),
          .stages = number("pipeline_model_parallel_size", 1),
          .expert_ranks = number("expert_model_parallel_size", 1),
          .has_optimizer_file = number("use_distributed_optimizer", 0) != 0 &&
                                !file.root().Find("optimizer").is_none()};
}

// Folders are mp_rank_TENSOR[_STAGE][_EXPERT]. Which tensor ranks save experts depends on the
// release, so each expert rank need only appear.
void RequireEveryRank(const fs::path& folder, const Names& ranks, MegatronArguments arguments) {
  const auto require = [&](const std::string& start) {
    const auto next = std::lower_bound(ranks.begin(), ranks.end(), start);
    if (next != ranks.end() && next->starts_with(start)) return;
    throw BadFile(folder / start, "it is missing");
  };
  const int64_t last = std::atoi(ranks.back().substr(std::strlen("mp_rank_"), 3).c_str());
  for (int64_t rank = 0; rank < std::max(arguments.tensor_ranks, last); ++rank) {
    const std::string start = fmt::format("mp_rank_{:02}", rank);
    for (int64_t stage = 0; stage < arguments.stages; ++stage) {
      require(arguments.stages == 1 ? start : fmt::format("{}_{:03}", start, stage));
    }
  }
  for (int64_t rank = 0; arguments.expert_ranks > 1 && rank < arguments.expert_ranks; ++rank) {
    const std::string end = fmt::format("_{:03}", rank);
    const auto has_end = [&](const std::string& name) { return name.ends_with(end); };
    if (std::any_of(ranks.begin(), ranks.end(), has_end)) continue;
    throw BadFile(folder / ("mp_rank_*" + end), "it is missing");
  }
}

// Older releases and NeMo call the file otherwise.
fs::path ModelFileOf(const Listing& rank) {
  const Names models = rank.Where([&](const std::string& name) {
    return name.starts_with("model") && IsDataFile(rank.folder / name);
  });
  return rank.folder / (models.size() == 1 ? models.front() : kRankModelFile);
}

Checkpoint ReadRankFolder(const Listing& rank, bool has_optimizer_file,
                          const ReadOptions& options) {
  ThrowIfInterrupted();
  const fs::path model = ModelFileOf(rank);
  Checkpoint checkpoint = ReadWholeFile(model, options);
  for (Entry& entry : checkpoint.entries) {
    if (entry.tensor() != nullptr && entry.key.starts_with("rng_state.")) {
      entry.standing = Standing::kBookkeeping;
    }
  }
  if (has_optimizer_file) OpenPart(rank.folder / kRankOptimizerFile);
  for (const std::string& name : rank.files) {
    const fs::path path = rank.folder / name;
    if (path == model || !IsDataFile(path)) continue;
    Checkpoint beside = ReadWholeFile(path, options);
    for (Entry& entry : beside.entries) {
      entry.key = Dotted(path.stem().string(), entry.key);
      if (name == kRankOptimizerFile) entry.standing = Standing::kBookkeeping;
    }
    checkpoint.Adopt(std::move(beside), "");
  }
  return checkpoint;
}

std::string IterationOf(const Checkpoint& checkpoint) {
  for (const Entry& entry : checkpoint.entries) {
    if (entry.key == "iteration" && entry.literal() != nullptr) return entry.literal()->text;
  }
  return "unknown";
}

}  // namespace

std::optional<Checkpoint> TryMegatronRanks(const Listing& listing, const ReadOptions& options) {
  Names ranks = listing.folders;
  std::erase_if(ranks, [](const std::string& name) { return !name.starts_with("mp_rank_"); });
  if (ranks.empty()) return std::nullopt;
  const fs::path first = ModelFileOf(List(listing.folder / ranks.front()));
  const MegatronArguments arguments = Naming(first, [&] { return ReadArguments(first); });
  RequireEveryRank(listing.folder, ranks, arguments);
  Checkpoint checkpoint{{}, "megatron-ranks", "Megatron, with torch.save on each rank"};
  checkpoint.world = static_cast<int>(ranks.size());
  std::optional<std::string> iteration;
  for (const std::string& name : ranks) {
    Checkpoint rank =
        ReadRankFolder(List(listing.folder / name), arguments.has_optimizer_file, options);
    if (!iteration) iteration = IterationOf(rank);
    if (IterationOf(rank) != *iteration) {
      throw BadFile(rank.path, fmt::format("it is at iteration {}, and {} at {}: are they from two "
                                           "different saves?",
                                           IterationOf(rank), ranks.front(), *iteration));
    }
    // One rank holds the whole model.
    checkpoint.Adopt(std::move(rank), ranks.size() == 1 ? "" : name, true);
  }
  if (ranks.size() > 1) checkpoint.notes.emplace_back(kRanksApartNote);
  return checkpoint;
}

}  // namespace shardcheck
