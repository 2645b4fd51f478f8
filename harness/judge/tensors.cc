#include "harness/judge/tensors.h"

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/core/compare/compare.h"
#include "harness/core/compare/explain.h"
#include "harness/core/tensor/values.h"

namespace shardcheck {
namespace {

// What is wrong under one key.
struct Fault {
  Code code;
  std::string key;
  std::vector<int> ranks;
  Detail detail;
};

struct Held {
  int rank;
  const Holding& now;
  const Holding* before;
};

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
        offloads_ |= report->facts().value("offloads", false);
      }
    }
  }

  // Why the tensor cannot be judged, or nothing.
  std::optional<std::string> Obstacle() const {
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
    for (const Code code :
         {Code::kNotATensor, Code::kNotGathered, Code::kLayoutChanged, Code::kShardResized,
          Code::kWrongShape, Code::kWrongDType, Code::kWrongClass, Code::kWrongRole}) {
      if (auto fault = Ask(code)) return fault;
    }
    if (!expected_.values) return Ask(Code::kWrongLocalShape);
    if (expected_.poisoned && expected_.meta && !AnyOwed(*want_.local)) return std::nullopt;
    if (auto fault = Ask(Code::kStillOnMeta)) return fault;

    std::vector<LocalShard> shards;
    shards.reserve(held_.size());
    for (const Held& held : held_) {
      shards.push_back({held.rank, &held.now.layout, &held.now.local.value()});
    }
    auto assembled = Assemble(want_.shape, shards);
    if (const auto* misfit = std::get_if<Misfit>(&assembled)) {
      return Fault{Code::kShardsMisfit, want_.key, misfit->ranks,
                   BadShards{want_.key, misfit->problem}};
    }
    if (auto fault = CompareValues(std::get<std::vector<Piece>>(assembled))) return fault;
    return JudgeFlags();
  }

  std::optional<Fault> JudgeFlags() const {
    for (const Code code : {Code::kWrongDevice, Code::kNotContiguous}) {
      if (auto fault = Ask(code)) return fault;
    }
    return Ask(want_.trainable ? Code::kFrozen : Code::kUnfrozen);
  }

  // The ranks that show `code`.
  std::optional<Fault> Ask(Code code) const {
    std::optional<Fault> fault;
    for (const Held& held : held_) {
      if (!Shows(code, held.now, held.before)) continue;
      if (!fault) {
        const bool changed = code == Code::kLayoutChanged || code == Code::kShardResized;
        WrongHolding wrong = {code, held.rank, WithoutValues(changed ? *held.before : want_),
                              WithoutValues(held.now)};
        if (code == Code::kWrongLocalShape)
          wrong.expected.local_shape = OwedLocalShape(held.now).value_or(want_.shape);
        fault = Fault{code, want_.key, {}, std::move(wrong)};
      }
      fault->ranks.push_back(held.rank);
    }
    return fault;
  }

 private:
  bool Shows(Code code, const Holding& now, const Holding* before) const {
    const bool on_mesh = std::holds_alternative<OnMesh>(now.layout);
    const bool loaded_parameter = now.role == Role::kParameter && before != nullptr;
    switch (code) {
      case Code::kWrongObject:
        return now.role != Role::kObject || now.text != want_.text;
      case Code::kNotATensor:
        return now.role == Role::kObject;
      case Code::kNotGathered:
        return expected_.whole && !std::holds_alternative<Whole>(now.layout);
      case Code::kLayoutChanged:
        // A loader may shard what the sharding left whole. It is the reverse that breaks a wrapper.
        return before != nullptr && before->layout != now.layout &&
               !std::holds_alternative<Whole>(before->layout);
      case Code::kShardResized:
        // Uneven strided placements have two readings, and a wrapper computes with the one that it
        // began with.
        return before != nullptr && on_mesh && before->layout == now.layout &&
               now.shape == before->shape &&
               ElementCount(now.local_shape) != ElementCount(before->local_shape);
      case Code::kWrongShape:
        return now.shape != want_.shape;
      case Code::kWrongDType:
        return now.dtype != want_.dtype;
      case Code::kWrongClass:
        return want_.role != Role::kEntry && now.subclass != want_.subclass;
      case Code::kWrongLocalShape: {
        const std::optional<Shape> owed = OwedLocalShape(now);
        return !owed || (*owed != now.local_shape &&
                         ElementCount(*owed) + ElementCount(now.local_shape) > 0);
      }
      case Code::kStillOnMeta:
        return now.meta;
      case Code::kNotContiguous:
        // One device can live with such a parameter. FSDP2 and collectives cannot.
        return loaded_parameter && !expected_.any_strides && before->contiguous &&
               !now.contiguous && (want_.contiguous || on_mesh);
      case Code::kWrongDevice:
        // It may stay where the sharding put it, and FSDP may keep shards on the CPU.
        return before != nullptr && !now.away.empty() && now.away != before->away &&
               (now.away != "cpu" || !offloads_);
      case Code::kWrongRole:
        return before != nullptr && before->role == want_.role && now.role != want_.role;
      default:
        SHARDCHECK_ASSERT(code == Code::kUnfrozen || code == Code::kFrozen);
        return loaded_parameter && before->trainable == want_.trainable &&
               now.trainable != want_.trainable;
    }
  }

  std::optional<Shape> OwedLocalShape(const Holding& held) const {
    const std::optional<Region> region = OwnedRegion(held.layout, want_.shape, held.local_shape);
    return region ? std::optional(region->LocalShape()) : std::nullopt;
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
        const int64_t worst = difference.worst_index;
        fault =
            Fault{NeverWritten(owed, piece.values) ? Code::kNeverLoaded : Code::kWrongValues,
                  want_.key,
                  {},
                  WrongValues{.key = want_.key,
                              .ranks = piece.ranks,
                              .wrong = difference.count,
                              .total = owed.size(),
                              .tolerance = tolerance,
                              .index = Unravel(piece.region.Position(worst), want_.shape),
                              .local_index = worst,
                              .expected = owed.At(worst),
                              .actual = piece.values.At(worst),
                              .cause = ExplainDifference(whole, piece, tolerance, OtherTensors())}};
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
  bool offloads_ = false;
};

// One finding for each kind of fault, the most basic first.
std::vector<Finding> Summarize(const std::vector<Fault>& faults) {
  std::map<Kind, Finding> by_kind;
  std::map<Kind, std::set<int>> ranks;
  for (const Fault& fault : faults) {
    const Kind kind = KindOf(fault.code);
    Finding& finding = by_kind.try_emplace(kind, Finding{fault.code}).first->second;
    finding.keys.push_back(fault.key);
    ranks[kind].insert(fault.ranks.begin(), fault.ranks.end());
    if (finding.keys.size() <= kKeysDetailedMax) finding.details.push_back(fault.detail);
  }
  std::vector<Finding> findings;
  for (auto& [kind, finding] : by_kind) {
    finding.ranks.assign(ranks[kind].begin(), ranks[kind].end());
    findings.push_back(std::move(finding));
  }
  return findings;
}

// Whether a model draws the buffer `key` at random as it is built.
bool IsRandom(const Report* built, const std::string& key) {
  return built != nullptr && Contains(built->facts().value("random", Names()), key);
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
  std::vector<Fault> lesser;
  std::string obstacle;
  int compared = 0;
  for (const Holding& want : expected.report.holdings()) {
    if (want.role == Role::kObject && expected.objects) {
      ++compared;
      if (auto fault = KeyJudge(expected, want, sightings, verdict).Ask(Code::kWrongObject))
        faults.push_back(std::move(*fault));
    } else if (want.role == Role::kObject) {
      verdict.notes.insert(
          fmt::format("'{}' is extra state or no tensor; only its key is compared", want.key));
    } else if (want.role == Role::kTransient && expected.meta && expected.values &&
               !expected.transients) {
      verdict.notes.insert(
          fmt::format("'{}' is a non-persistent buffer; with init=\"meta\" it is compared only "
                      "after your own load",
                      want.key));
    } else if (want.role == Role::kTransient && expected.meta &&
               IsRandom(expected.built, want.key)) {
      verdict.notes.insert(fmt::format(
          "'{}' is a random non-persistent buffer; with init=\"meta\" it is not compared",
          want.key));
    } else if (KeyJudge judge(expected, want, sightings, verdict);
               const auto problem = judge.Obstacle()) {
      if (obstacle.empty()) obstacle = fmt::format("'{}' {}", want.key, *problem);
    } else {
      ++compared;
      if (std::optional<Fault> fault = judge.Judge()) {
        if (auto flags = KindOf(fault->code) == Kind::kValues ? judge.JudgeFlags() : std::nullopt)
          lesser.push_back(std::move(*flags));
        faults.push_back(std::move(*fault));
      }
      if (want.local && !expected.computed &&
          HidesSwappedShards(*want.local, expected.tolerances.at(want.key))) {
        verdict.notes.insert(
            fmt::format("the tolerance for '{}' would hide two swapped shards", want.key));
      }
    }
  }

  std::vector<Finding> findings = Summarize(faults);
  if (auto keys = CompareKeys(expected.report, sightings, expected.what))
    findings.insert(findings.begin(), std::move(*keys));
  if (auto tie = expected.built != nullptr ? CompareTies(expected.report, sightings) : std::nullopt)
    findings.push_back(std::move(*tie));
  std::ranges::stable_sort(findings, {}, &Finding::kind);
  std::ranges::move(Summarize(lesser), std::back_inserter(findings));
  for (Finding& finding : findings) {
    if (finding.step.empty()) finding.step = expected.step;
    finding.what = expected.what;
  }
  if (!findings.empty()) {
    verdict.outcome = Verdict::Outcome::kFinding;
    verdict.finding = std::move(findings.front());
    verdict.beside.assign(findings.begin() + 1, findings.end());
  } else if (!obstacle.empty() || compared == 0) {
    verdict.outcome = Verdict::Outcome::kInconclusive;
    verdict.reason = obstacle.empty() ? "the model has no tensor to compare" : obstacle;
  }
  return verdict;
}

}  // namespace shardcheck
