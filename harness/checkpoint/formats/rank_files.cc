#include "harness/checkpoint/formats/rank_files.h"

#include <algorithm>
#include <set>
#include <utility>

#include "harness/checkpoint/formats/rank_state.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/checkpoint/formats/whole_files.h"
#include "harness/checkpoint/formats/xla.h"
#include "harness/core/base/interrupt.h"

namespace shardcheck {
namespace {

[[noreturn]] void RefuseMissingRanks(const RankFiles& files, const std::string& evidence) {
  if (files.alone) {
    throw BadFile(files.paths.front(),
                  fmt::format("it is one rank's file of a sharded checkpoint ({}); give its folder",
                              evidence));
  }
  if (files.next_name.empty()) throw BadInput("a rank's file is missing: " + evidence);
  throw BadFile(files.paths.front().parent_path() / files.next_name, "it is missing: " + evidence);
}

// Every place in the mesh needs a file, a replica's too.
void RequireWholeMesh(const RankFiles& files, const RankedEntry& entry) {
  const Shape& mesh = entry.spec->layout.mesh;
  const int64_t ranks = ElementCount(mesh);
  const int64_t count = std::ssize(files.paths);
  if (entry.spec->root_ranks > count) {
    RefuseMissingRanks(files, fmt::format("'{}' is on part of a mesh of {} ranks", entry.key,
                                          entry.spec->root_ranks));
  }
  // Submeshes tile the world, unless some ranks were left out of them.
  const int64_t members = std::count_if(entry.positions.begin(), entry.positions.end(),
                                        [](int position) { return position >= 0; });
  if (ranks > count || (count % ranks != 0 && members % ranks != 0)) {
    RefuseMissingRanks(files, fmt::format("'{}' is on a mesh of {} ranks", entry.key, ranks));
  }
  std::vector<int> holder(ranks, -1);
  int64_t places = 0;
  std::string twice;
  for (size_t i = 0; i < entry.positions.size(); ++i) {
    if (entry.positions[i] < 0) continue;
    const int earlier = std::exchange(holder[entry.positions[i]], entry.locals[i].rank);
    places += earlier < 0 ? 1 : 0;
    if (earlier < 0 || !twice.empty()) continue;
    twice = fmt::format("; {} and {} hold the same place", files.paths[earlier].filename().string(),
                        files.paths[entry.locals[i].rank].filename().string());
  }
  if (places == ranks) return;
  const int64_t empty = std::find(holder.begin(), holder.end(), -1) - holder.begin();
  throw BadInput(fmt::format(
      "no file holds place {} of the mesh of '{}'{}: are the files from two different saves?",
      Describe(Unravel(empty, mesh)), entry.key, twice));
}

// Ranks have different keys only as stages of a pipeline, whose meshes are smaller than the world,
// or in state of their own, which is never sharded.
void RequireSameKeys(const RankFiles& files, std::deque<RankedEntry>& entries) {
  bool staged = false;
  for (const RankedEntry& entry : entries) {
    if (entry.form != RankedEntry::Form::kOnMesh) continue;
    staged = ElementCount(entry.spec->layout.mesh) < std::ssize(files.paths);
    if (!staged) break;
  }
  for (RankedEntry& entry : entries) {
    if (staged || entry.standing == Standing::kAuxiliary || entry.files >= std::ssize(files.paths))
      continue;
    std::string problem =
        fmt::format("it lacks '{}', which {} has: are they from two different saves?", entry.key,
                    files.paths[entry.first_rank].filename().string());
    if (entry.is_sharded()) throw BadFile(files.paths[entry.first_lacking], problem);
    entry.MarkMisfit(files.paths[entry.first_lacking], std::move(problem));
  }
}

// The rank that the file was saved by. XLA's files say so, whatever they are called.
int RankOfFile(const RankFiles& files, const TorchFile& file, int index, std::set<int>& seen) {
  const std::optional<XlaPlace> place = FindXlaPlace(file.root());
  if (!place) return index;
  if (place->world > std::ssize(files.paths) && index == 0) {
    RefuseMissingRanks(files, fmt::format("{} ranks saved it", place->world));
  }
  if (place->world != std::ssize(files.paths) || !seen.insert(place->rank).second) {
    throw BadInput(
        fmt::format("it is rank {} of {}, which does not fit the other files: are they from two "
                    "different saves?",
                    place->rank, place->world));
  }
  return place->rank;
}

}  // namespace

bool IsRankFile(const TorchFile& file) {
  return FindXlaPlace(file.root()) || file.pickle().Mentions("DTensor") ||
         file.pickle().Mentions("ShardedTensor");
}

Checkpoint ReadRankFiles(const RankFiles& files, const ReadOptions& options) {
  // A file that is cut short is found at once, not after reading all before it.
  for (const fs::path& path : files.paths) {
    const FileRange range = OpenPart(path);
    if (Sniff(range) == Container::kZip) Naming(path, [&] { const ZipReader zip(range); });
  }
  Checkpoint checkpoint{{}, "rank-files", "torch.save on each rank"};
  checkpoint.world = static_cast<int>(files.paths.size());
  checkpoint.files = files.paths;
  RankState state(options);
  std::set<int> xla_ranks;
  std::optional<XlaPlan> xla;
  for (int index = 0; index < checkpoint.world; ++index) {
    ThrowIfInterrupted();
    Naming(files.paths[index], [&] {
      const TorchFile file(OpenRange(files.paths[index]));
      const int rank = RankOfFile(files, file, index, xla_ranks);
      if (index == 0 && !xla_ranks.empty()) xla.emplace(file.root());
      if (xla) xla->RequireSame(file.root());
      state.Add(file, "", file.root(), rank, files.paths[index]);
    });
  }
  RequireSameKeys(files, state.entries());
  if (xla) {
    xla->Consolidate(state.entries(), checkpoint);
    return checkpoint;
  }
  for (auto& entries = state.entries(); !entries.empty(); entries.pop_front()) {
    const RankedEntry::Form form = entries.front().form;
    if (form == RankedEntry::Form::kOnMesh) RequireWholeMesh(files, entries.front());
    Entry entry = Combine(std::move(entries.front()));
    const auto* damaged = std::get_if<DamagedTensor>(&entry.content);
    if (damaged && form == RankedEntry::Form::kBoxes && damaged->has_hole) {
      RefuseMissingRanks(files, fmt::format("'{}': {}", entry.key, damaged->problem));
    }
    checkpoint.Add(std::move(entry));
  }
  return checkpoint;
}

Checkpoint ReadRanksApart(const std::vector<RankPart>& ranks, const ReadOptions& options) {
  Checkpoint checkpoint{{}, "ranks-apart"};
  checkpoint.world = static_cast<int>(ranks.size());
  for (const RankPart& rank : ranks) {
    ThrowIfInterrupted();
    Checkpoint own = ReadWholeFile(rank.path, options);
    checkpoint.writer = own.writer + " on each rank";
    checkpoint.Adopt(std::move(own), rank.prefix, true);
  }
  checkpoint.notes.emplace_back(kRanksApartNote);
  return checkpoint;
}

}  // namespace shardcheck
