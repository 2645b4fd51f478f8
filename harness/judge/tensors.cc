#include "harness/judge/tensors.h"

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/core/compare/compare.h"
#include "harness/core/compare/explain.h"
#include "harness/core/tensor/values.h"

namespace shardcheck {
namespace {

constexpr size_t kKeysExplainedMax = 4;

// What is wrong under one key.
struct Fault {
  Kind kind;
  std::string key;
  std::vector<int> ranks;
  std::string text;
};

struct Held {
  int rank;
  const Holding& now;
  const Holding* before;
};

// A problem's description, to follow "rank 1", or nothing.
using Problem = std::optional<std::string>;

bool AnyOwed(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!IsReferencePoison(tensor, i)) return true;
  }
  return tensor.size() == 0;
}

// Judges one tensor across the ranks.
class KeyJudge {
 public:
  KeyJudge(const Expectation& expected, const Holding& want, const std::vector<Sighting>& sightings,
           Verdict& verdict)
      : expected_(expected), want_(want), verdict_(verdict) {
    for (const auto& [rank, report, before] : sightings) {
      if (const Holding* now = report->Find(want.key)) {
        held_.push_back({rank, *now, before != nullptr ? before->Find(want.key) : nullptr});
      }
    }
  }

  // Why the tensor cannot be judged, or nothing.
  Problem Obstacle() const {
    if (held_.empty()) return "cannot be found in the sharded model";
    if (std::holds_alternative<UnknownLayout>(want_.layout)) return "is " + Describe(want_.layout);
    if (!want_.local && expected_.values) return "is on the meta device";
    const Holding* built = expected_.built != nullptr ? expected_.built->Find(want_.key) : nullptr;
    for (const Held& held : held_) {
      if (std::holds_alternative<UnknownLayout>(held.now.layout)) {
        return "is " + Describe(held.now.layout);
      }
      if (built != nullptr && held.before != nullptr && held.before->shape != built->shape &&
          std::holds_alternative<Whole>(held.now.layout) && held.now.shape == held.before->shape) {
        return "was cut into plain tensors, which do not say what part they are; use DTensors";
      }
    }
    return std::nullopt;
  }

  std::optional<Fault> Judge() {
    if (auto fault = Ask(Kind::kDType, &KeyJudge::NotATensor)) return fault;
    if (auto fault = Ask(Kind::kLayout, &KeyJudge::WrongLayout)) return fault;
    if (auto fault = Ask(Kind::kShape, &KeyJudge::WrongShape)) return fault;
    if (auto fault = Ask(Kind::kDType, &KeyJudge::WrongDType)) return fault;
    if (auto fault = Ask(Kind::kDType, &KeyJudge::WrongClass)) return fault;
    if (!expected_.values) return Ask(Kind::kLayout, &KeyJudge::WrongLocalShape);
    if (expected_.poisoned && expected_.meta && !AnyOwed(*want_.local)) return std::nullopt;
    if (auto fault = Ask(Kind::kValues, &KeyJudge::OnMeta)) return fault;
    std::vector<LocalShard> shards;
    shards.reserve(held_.size());
    for (const Held& held : held_) {
      shards.push_back({held.rank, &held.now.layout, &held.now.local.value()});
    }
    auto assembled = Assemble(want_.shape, shards);
    if (const auto* misfit = std::get_if<Misfit>(&assembled)) {
      return Fault{Kind::kLayout, want_.key, misfit->ranks, misfit->problem};
    }
    if (auto fault = CompareValues(std::get<std::vector<Piece>>(assembled))) return fault;
    if (auto fault = Ask(Kind::kLayout, &KeyJudge::NoLongerContiguous)) return fault;
    return Ask(Kind::kLayout, &KeyJudge::NoLongerFrozen);
  }

 private:
  std::optional<Fault> Ask(Kind kind, Problem (KeyJudge::*question)(const Held&) const) const {
    std::optional<Fault> fault;
    for (const Held& held : held_) {
      const Problem problem = (this->*question)(held);
      if (!problem) continue;
      if (!fault) fault = Fault{kind, want_.key, {}, Who({held.rank}) + " " + *problem};
      fault->ranks.push_back(held.rank);
    }
    return fault;
  }

  Problem NotATensor(const Held& held) const {
    if (held.now.role != Role::kObject) return std::nullopt;
    return fmt::format("holds something other than a {} tensor", Info(want_.dtype).name);
  }

  Problem WrongLayout(const Held& held) const {
    if (expected_.whole && !std::holds_alternative<Whole>(held.now.layout)) {
      return fmt::format("returned {}, not the full tensor", Describe(held.now.layout));
    }
    if (held.before == nullptr) return std::nullopt;
    if (held.before->layout == held.now.layout) return ResizedShard(held);
    // A loader may shard what the sharding left whole. It is the reverse that breaks a wrapper.
    if (std::holds_alternative<Whole>(held.before->layout)) return std::nullopt;
    return fmt::format("held {} before the load, but holds {} after it",
                       Describe(held.before->layout), Describe(held.now.layout));
  }

  // Uneven strided placements have two readings, and a wrapper computes with the one it began with.
  static Problem ResizedShard(const Held& held) {
    if (!std::holds_alternative<OnMesh>(held.now.layout) || held.now.shape != held.before->shape ||
        ElementCount(held.now.local_shape) == ElementCount(held.before->local_shape)) {
      return std::nullopt;
    }
    return fmt::format("has a local tensor of shape {}, but had one of shape {} before the load",
                       Describe(held.now.local_shape), Describe(held.before->local_shape));
  }

  Problem WrongShape(const Held& held) const {
    if (held.now.shape == want_.shape) return std::nullopt;
    return fmt::format("has shape {}, not {}", Describe(held.now.shape), Describe(want_.shape));
  }

  Problem WrongDType(const Held& held) const {
    if (held.now.dtype == want_.dtype) return std::nullopt;
    return fmt::format("has dtype {}, not {}", Info(held.now.dtype).name, Info(want_.dtype).name);
  }

  Problem WrongClass(const Held& held) const {
    if (want_.role == Role::kEntry || held.now.subclass == want_.subclass) return std::nullopt;
    const auto named = [](const Holding& of) {
      return of.subclass.empty() ? "plain tensor" : of.subclass;
    };
    return fmt::format("holds a {}, not a {}", named(held.now), named(want_));
  }

  Problem WrongLocalShape(const Held& held) const {
    const std::optional<Region> region =
        OwnedRegion(held.now.layout, want_.shape, held.now.local_shape);
    const Shape owed = region ? region->LocalShape() : want_.shape;
    const bool both_empty = ElementCount(owed) == 0 && ElementCount(held.now.local_shape) == 0;
    if (region && (owed == held.now.local_shape || both_empty)) return std::nullopt;
    return fmt::format("has a local tensor of shape {}, but {} gives it {}",
                       Describe(held.now.local_shape), Describe(held.now.layout), Describe(owed));
  }

  Problem OnMeta(const Held& held) const {
    if (!held.now.meta) return std::nullopt;
    return "holds no values: the tensor is still on the meta device";
  }

  Problem NoLongerContiguous(const Held& held) const {
    // One device can live with such a parameter. FSDP2 and collectives cannot.
    const bool owed = want_.contiguous || std::holds_alternative<OnMesh>(held.now.layout);
    if (held.now.role != Role::kParameter || held.now.contiguous || !owed ||
        held.before == nullptr || !held.before->contiguous) {
      return std::nullopt;
    }
    return "holds the right values, but the load left them non-contiguous";
  }

  Problem NoLongerFrozen(const Held& held) const {
    if (held.now.role != Role::kParameter || !held.now.trainable || want_.trainable ||
        held.before == nullptr || held.before->trainable) {
      return std::nullopt;
    }
    return "holds the right values, but the load unfroze them: they now require gradients";
  }

  // Where one device kept its old values, a rank should keep its own.
  Tensor ForgiveUnowed(const Tensor& owed, const Tensor& actual) const {
    return Rewritten(actual, [owed, meta = expected_.meta](int64_t start, Tensor& held) {
      const Tensor want(owed.dtype(), held.shape(), owed.Block(start, held.size()));
      if (SameBytes(want, held)) return;
      // Most blocks have no poison, and a search for its bytes is far quicker than decoding them.
      const Tensor poison =
          Cast(Tensor(DType::kInt8, {}, std::string(1, kReferencePoison)), owed.dtype());
      if (!IsReferencePoison(poison, 0) || want.bytes().find(poison.bytes()) == std::string::npos)
        return;
      for (int64_t i = 0; i < want.size(); ++i) {
        if (IsReferencePoison(want, i) && (meta || IsRankPoison(held, i))) held.Set(i, want.At(i));
      }
    });
  }

  std::optional<Fault> CompareValues(std::vector<Piece>& pieces) {
    const Tensor& whole = want_.local.value();
    std::optional<Fault> fault;
    for (Piece& piece : pieces) {
      Tolerance tolerance = expected_.tolerances.at(want_.key);
      if (piece.ranks.size() > 1 && tolerance.exact()) tolerance = ComputedTolerance(want_.dtype);
      const Tensor owed = Extract(whole, piece.region);
      if (SameBytes(owed, piece.values)) continue;
      if (expected_.poisoned) piece.values = ForgiveUnowed(owed, piece.values);
      const Difference difference = Compare(owed, piece.values, tolerance);
      verdict_.tolerance_used = std::max(verdict_.tolerance_used, difference.tolerance_used);
      if (difference.count == 0) continue;
      if (!fault) {
        fault =
            Fault{Kind::kValues,
                  want_.key,
                  {},
                  fmt::format("{}{} {}; {} of {} {}, allowed: {}",
                              piece.ranks.size() > 1 ? "the reduction of " : "", Who(piece.ranks),
                              ExplainDifference(whole, piece, tolerance, OtherTensors()),
                              difference.count, Counted(owed.size(), "value"),
                              difference.count == 1 ? "differs" : "differ", Describe(tolerance))};
      }
      fault->ranks.insert(fault->ranks.end(), piece.ranks.begin(), piece.ranks.end());
    }
    return fault;
  }

  Suspects OtherTensors() const {
    Suspects suspects;
    for (const Holding& other : expected_.report.holdings()) {
      if (other.local && other.key != want_.key) suspects.emplace_back(other.key, &*other.local);
    }
    return suspects;
  }

  const Expectation& expected_;
  const Holding& want_;
  Verdict& verdict_;
  std::vector<Held> held_;
};

std::optional<Fault> JudgeObject(const Holding& want, const std::vector<Sighting>& sightings) {
  std::optional<Fault> fault;
  for (const Sighting& sighting : sightings) {
    const Holding* now = sighting.report->Find(want.key);
    if (now == nullptr || (now->role == Role::kObject && now->text == want.text)) continue;
    if (!fault) {
      fault = Fault{Kind::kValues,
                    want.key,
                    {},
                    fmt::format("{} has {}, not {}", Who({sighting.rank}),
                                now->role == Role::kObject ? now->text : "a tensor", want.text)};
    }
    fault->ranks.push_back(sighting.rank);
  }
  return fault;
}

// One finding for the faults of the most basic kind.
Finding Summarize(const std::vector<Fault>& faults) {
  Finding finding;
  finding.kind = std::min_element(faults.begin(), faults.end(), [](const auto& a, const auto& b) {
                   return a.kind < b.kind;
                 })->kind;
  std::set<int> ranks;
  std::vector<std::string> sentences;
  for (const Fault& fault : faults) {
    if (fault.kind != finding.kind) continue;
    finding.keys.push_back(fault.key);
    ranks.insert(fault.ranks.begin(), fault.ranks.end());
    if (finding.keys.size() <= kKeysExplainedMax) {
      finding.lines.push_back({fault.key, fault.text});
      sentences.push_back(fault.key + ": " + fault.text);
    }
  }
  if (finding.keys.size() > kKeysExplainedMax) {
    finding.lines.push_back(
        {"also", QuotedFew({finding.keys.begin() + kKeysExplainedMax, finding.keys.end()})});
  }
  finding.ranks.assign(ranks.begin(), ranks.end());
  finding.message = Join(sentences, "\n");
  return finding;
}

}  // namespace

Tolerances ChooseTolerances(const Report& expected, const State& source,
                            const std::vector<ToleranceRule>& rules) {
  Tolerances tolerances;
  for (const Holding& holding : expected.holdings()) {
    // Quantising one whole weight gives one result.
    if (holding.local)
      tolerances[holding.key] =
          holding.granule > 0 ? Tolerance() : ComputedTolerance(holding.dtype);
  }
  for (const NamedTensor& entry : source) {
    const Holding* holding = expected.Find(entry.key);
    if (holding != nullptr && holding->local && holding->shape == entry.tensor.shape() &&
        *holding->local == Cast(entry.tensor, holding->dtype)) {
      tolerances[entry.key] = {};
    }
  }
  for (auto& [key, tolerance] : tolerances) {
    tolerance = MatchTolerance(rules, key, expected.Find(key)->dtype).value_or(tolerance);
  }
  return tolerances;
}

Verdict JudgeTensors(const Expectation& expected, const std::vector<Sighting>& sightings) {
  Verdict verdict;
  std::vector<Fault> faults;
  std::string obstacle;
  int compared = 0;
  for (const Holding& want : expected.report.holdings()) {
    if (want.role == Role::kObject && expected.objects) {
      ++compared;
      if (std::optional<Fault> fault = JudgeObject(want, sightings))
        faults.push_back(std::move(*fault));
    } else if (want.role == Role::kObject) {
      verdict.notes.insert(
          fmt::format("'{}' is extra state or no tensor; only its key is compared", want.key));
    } else if (want.role == Role::kTransient && expected.meta && expected.values) {
      verdict.notes.insert(fmt::format(
          "'{}' is a non-persistent buffer; with init=\"meta\" it is not compared", want.key));
    } else if (KeyJudge judge(expected, want, sightings, verdict);
               const Problem problem = judge.Obstacle()) {
      if (obstacle.empty()) obstacle = fmt::format("'{}' {}", want.key, *problem);
    } else {
      ++compared;
      if (std::optional<Fault> fault = judge.Judge()) faults.push_back(std::move(*fault));
      if (want.local && HidesSwappedShards(*want.local, expected.tolerances.at(want.key))) {
        verdict.notes.insert(
            fmt::format("the tolerance for '{}' would hide two swapped shards", want.key));
      }
    }
  }

  std::optional<Finding> finding = CompareKeys(expected.report, sightings, expected.what);
  if (!finding && expected.built != nullptr) finding = CompareTies(expected.report, sightings);
  if (!faults.empty()) {
    Finding summary = Summarize(faults);
    if (!finding || summary.kind < finding->kind) finding = std::move(summary);
  }
  if (finding) {
    if (finding->step.empty()) finding->step = expected.step;
    verdict.outcome = Verdict::Outcome::kFinding;
    verdict.finding = std::move(*finding);
  } else if (!obstacle.empty() || compared == 0) {
    verdict.outcome = Verdict::Outcome::kInconclusive;
    verdict.reason = obstacle.empty() ? "the model has no tensor to compare" : obstacle;
  }
  return verdict;
}

}  // namespace shardcheck
