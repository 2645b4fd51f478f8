#include "properties/trainers/other_world.h"

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/core/layout/assemble.h"
#include "harness/judge/endings.h"
#include "properties/plan/checks.h"

namespace shardcheck {
namespace {

constexpr const char* kRestored = "restored state";
constexpr const char* kStepped = "state after one more step";

// The one value that all ranks' entries make up. Nothing if a rank lacks its entry, or if each has
// a value of its own.
std::optional<Holding> Unite(const std::vector<Sighting>& sightings, const Holding& first) {
  std::vector<LocalShard> shards;
  for (const Sighting& sighting : sightings) {
    const Holding* held = sighting.report->Find(first.key);
    if (held == nullptr || held->role != first.role || held->text != first.text ||
        held->dtype != first.dtype || std::holds_alternative<UnknownLayout>(held->layout))
      return std::nullopt;
    if (held->local) shards.push_back({sighting.rank, &held->layout, &*held->local});
  }
  if (first.role == Role::kObject) return first;
  const auto assembled = Assemble(first.shape, shards);
  const auto* pieces = std::get_if<std::vector<Piece>>(&assembled);
  if (pieces == nullptr) return std::nullopt;
  const int64_t width = Info(first.dtype).size_bytes;
  std::string bytes(ElementCount(first.shape) * width, '\0');
  for (const Piece& piece : *pieces) {
    for (int64_t i = 0; i < piece.values.size(); ++i)
      bytes.replace(piece.region.Position(i) * width, width, piece.values.Elements(i));
  }
  const Tensor whole(first.dtype, first.shape, std::move(bytes));
  const auto agrees = [&](const Piece& piece) {
    return SameBytes(Extract(whole, piece.region), piece.values);
  };
  if (!std::ranges::all_of(*pieces, agrees)) return std::nullopt;
  Holding united = HoldWhole(first.key, whole);
  united.role = first.role;
  return united;
}

// The entries of `saving` that are one value in that world and in `resuming`. Adds the keys of the
// others to `left_out`.
Report CommonState(const Evidence& saving, const Evidence& resuming, const std::string& name,
                   std::set<std::string>& left_out) {
  const std::vector<Sighting> theirs = Sightings(resuming, name);
  const std::vector<Sighting> ours = Sightings(saving, name);
  std::vector<Holding> common;
  for (const Holding& holding : ours.at(0).report->holdings()) {
    const Holding* other = theirs.at(0).report->Find(holding.key);
    const std::optional<Holding> united = Unite(ours, holding);
    // A setting such as the learning rate may follow the world size.
    if (united && other != nullptr && other->shape == holding.shape &&
        other->text == holding.text && Unite(theirs, *other)) {
      common.push_back(*united);
    } else {
      left_out.insert(holding.key);
    }
  }
  return Report(std::move(common));
}

Verdict HoldTo(const Report& expected, const Evidence& evidence, const std::string& name,
               Check::Precision precision, const Lab& lab) {
  std::deque<Report> reports;
  std::vector<Sighting> sightings = Sightings(evidence, name);
  for (Sighting& sighting : sightings) {
    std::vector<Holding> kept = sighting.report->holdings();
    std::erase_if(kept, [&](const Holding& held) { return expected.Find(held.key) == nullptr; });
    sighting.report = &reports.emplace_back(std::move(kept));
  }
  Verdict verdict = JudgeTensors(
      {.report = expected,
       .tolerances = CheckTolerances(Check::Of(name, "resume", precision), expected, {}, lab.rules),
       .step = "resume",
       .what = name,
       .any_strides = true,
       .objects = true,
       .computed = true},
      sightings);
  verdict.finding.step = "resume";
  verdict.finding.site = verdict.finding.what = name;
  return verdict;
}

}  // namespace

Verdict JudgeOtherWorld(TrainerRuns& runs, int world, int stop) {
  const int saved_world = runs.test_case().world;
  const std::map<int, Steps> looks = {{stop, {{Op::kObserveRestored, {{"name", kRestored}}}}},
                                      {stop + 1, {{Op::kObserveRestored, {{"name", kStepped}}}}}};
  const Evidence saving = runs.RunStraight(saved_world, stop + 1, looks);
  const Evidence resuming = runs.RunStraight(world, stop + 1, looks);
  if (saving.end != Evidence::End::kFinished || resuming.end != Evidence::End::kFinished) {
    return Verdict::Of(Verdict::Outcome::kInconclusive,
                       fmt::format("a straight run on {} or on {} ranks does not end; exclude a "
                                   "world size with where=",
                                   saved_world, world));
  }
  const Leg leg = {.world = world, .loads = {stop}, .until = stop + 1, .also = looks};
  const Evidence evidence = runs.Run(leg);
  Verdict course = TrainerRuns::JudgeCourse(leg, evidence, {.saved_world = saved_world});
  if (!course.agrees()) return course;

  std::set<std::string> left_out;
  const Report restored = CommonState(saving, resuming, kRestored, left_out);
  if (std::ranges::none_of(restored.holdings(),
                           [](const Holding& one) { return one.local.has_value(); })) {
    return Verdict::Of(
        Verdict::Outcome::kInconclusive,
        "no tensor of a module or an optimizer can be made whole at both world sizes");
  }
  Verdict verdict = HoldTo(restored, evidence, kRestored, Check::Precision::kExact, runs.lab());
  if (verdict.agrees()) {
    const Report stepped = CommonState(saving, resuming, kStepped, left_out);
    const auto judge = [&](const Evidence& run) {
      return HoldTo(stepped, run, kStepped, Check::Precision::kOutput, runs.lab());
    };
    verdict = judge(evidence);
    if (verdict.found() && judge(resuming).found()) {
      verdict = {};
      verdict.notes.insert(
          "straight runs differ between world sizes, so a resume at another one is held only to "
          "the restored state; give every world size the same global batch to check a step too");
    }
  }
  if (!left_out.empty()) {
    verdict.notes.insert(
        fmt::format("{} depend on the rank or the world size, and are not compared at another one",
                    QuotedFew({left_out.begin(), left_out.end()})));
  }
  verdict.finding.ordeal = course.finding.ordeal;
  return verdict;
}

}  // namespace shardcheck
