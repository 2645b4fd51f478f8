// preemption: whichever file operation a save is interrupted at, new processes load the step before
// or the one that was being saved, and go on as the straight run does.

#include <algorithm>

#include "harness/core/base/interrupt.h"
#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "properties/property.h"
#include "properties/trainers/course.h"

namespace shardcheck {
namespace {

// Of more writes to one file, the first and last few and some between are interrupted.
constexpr size_t kWritesPerFileMax = 16;
constexpr size_t kOuterWrites = 4;
constexpr int64_t kCopiedBytesMax = int64_t{64} << 20;

// The operation at `index` among those of a rank.
struct Cut {
  int rank;
  size_t index;
  bool halfway;
};

// Each write is cut before it or halfway. A file's first is cut both ways, and so is its last.
void AddWriteCuts(std::vector<Cut> writes, uint64_t seed, std::vector<Cut>& cuts) {
  const auto draw = [&](const Cut& cut) { return Scramble(seed + cut.index); };
  if (writes.size() > kWritesPerFileMax) {
    std::ranges::sort(writes.begin() + kOuterWrites, writes.end() - kOuterWrites, {}, draw);
    writes.erase(writes.begin() + kWritesPerFileMax - kOuterWrites, writes.end() - kOuterWrites);
  }
  for (const Cut& write : writes) {
    const bool both = write.halfway && (&write == &writes.front() || &write == &writes.back());
    if (both) cuts.push_back({write.rank, write.index, false});
    cuts.push_back({write.rank, write.index, both || (write.halfway && draw(write) % 2 == 1)});
  }
}

std::vector<Cut> ChooseCuts(const std::vector<FileOperation>& operations, const Case& test_case,
                            std::set<std::string>& notes) {
  std::vector<Cut> cuts;
  std::map<int, size_t> counts;
  std::map<std::pair<int, std::string>, std::vector<Cut>> writes;
  for (const FileOperation& operation : operations) {
    const Cut cut = {operation.rank, counts[operation.rank]++, operation.bytes > 1};
    if (operation.kind == FileOperation::Kind::kWrite) {
      writes[{operation.rank, operation.path}].push_back(cut);
    } else if (operation.NeedsSpace() || MisfortuneOf(test_case) != Misfortune::kFullDisk) {
      cuts.push_back(cut);
    }
  }
  for (const auto& [file, of_file] : writes) {
    AddWriteCuts(of_file, test_case.data_seed, cuts);
    if (of_file.size() <= kWritesPerFileMax) continue;
    notes.insert(fmt::format("of more than {0} writes to one file, a case interrupts {0}",
                             kWritesPerFileMax));
  }
  std::ranges::sort(cuts, {},
                    [](const Cut& cut) { return std::tuple(cut.index, cut.rank, cut.halfway); });
  return cuts;
}

Trap TrapAt(const Cut& cut, Misfortune misfortune) {
  const auto springs = [=, seen = size_t{0}](const FileOperation& operation) mutable {
    // Threads may take turns in another order than before.
    return operation.rank == cut.rank && seen++ >= cut.index &&
           (operation.NeedsSpace() || misfortune != Misfortune::kFullDisk);
  };
  return {misfortune, springs, cut.halfway};
}

std::shared_ptr<const ScratchFolder> CopyIfSmall(const fs::path& folder,
                                                 const std::vector<FolderEntry>& entries) {
  int64_t bytes = 0;
  for (const FolderEntry& entry : entries) bytes += entry.bytes;
  if (bytes > kCopiedBytesMax) return nullptr;
  auto copy = std::make_shared<const ScratchFolder>();
  CopyFolder(folder, copy->path());
  return copy;
}

// The same legs with nothing interrupted must pass, and they show the save's operations.
Verdict JudgeWholeSave(TrainerRuns& runs, std::vector<Leg> legs, FileRecord& watched) {
  runs.Clear();
  Ride ride = runs.RunWatched(legs[0], std::nullopt);
  watched = std::move(ride.watched);
  Verdict verdict = runs.Judge(legs[0], ride.evidence, {});
  if (!verdict.agrees()) return verdict;
  legs[1].loads = {legs[0].until};
  legs[1].saves.clear();
  return runs.Judge(legs[1], runs.Run(legs[1]), {});
}

Attempt CheckPreemption(const Lab& lab, const Case& test_case) {
  for (const auto& reason : {WhyNoCourse(lab.subject, test_case), WhyNoWatch()}) {
    if (reason) return {Verdict::Of(Verdict::Outcome::kNotRun, *reason)};
  }
  TrainerRuns runs(lab, test_case);
  const std::vector<Leg> legs = PreemptionCourse(lab.subject, test_case);
  FileRecord whole;
  Verdict verdict = runs.Begin();
  if (verdict.agrees()) verdict = JudgeWholeSave(runs, legs, whole);
  if (!verdict.agrees()) return runs.Conclude(verdict);

  std::set<std::string> notes;
  int interrupted = 0;
  for (const Cut& cut : ChooseCuts(whole.operations, test_case, notes)) {
    ThrowIfInterrupted();
    runs.Clear();
    const Ride ride = runs.RunWatched(legs[0], TrapAt(cut, MisfortuneOf(test_case)));
    if (!ride.watched.interruption) continue;
    ++interrupted;
    const Ordeal ordeal = {.saved_at = legs[0].until,
                           .interruption = ride.watched.interruption,
                           .left = ListEntries(runs.folder())};
    const auto left = CopyIfSmall(runs.folder(), ordeal.left);
    verdict = runs.Judge(legs[1], runs.Run(legs[1]), ordeal);
    if (verdict.agrees()) continue;
    Attempt attempt = runs.Conclude(verdict);
    attempt.left = left;
    return attempt;
  }
  if (interrupted == 0) {
    return runs.Conclude(
        Verdict::Of(Verdict::Outcome::kInconclusive,
                    "the save changes no file in its folder, so nothing could be interrupted"));
  }
  verdict.notes = notes;
  Attempt attempt = runs.Conclude(verdict);
  attempt.interruptions = interrupted;
  return attempt;
}

}  // namespace

Property PreemptionProperty() {
  return {.name = "preemption",
          .needs = "a trainer",
          .builds_on = {"resume"},
          .options = PreemptionOptions,
          .check_trainer = CheckPreemption,
          // Every kind of interruption, and every number of earlier saves.
          .cases = [](const Subject&) { return 4; }};
}

}  // namespace shardcheck
