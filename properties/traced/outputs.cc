#include "properties/traced/outputs.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "harness/core/base/text.h"
#include "harness/core/compare/compare.h"
#include "harness/core/tensor/values.h"
#include "harness/judge/endings.h"
#include "harness/judge/maps/conservation.h"
#include "harness/trace/key_names.h"
#include "harness/trace/passes.h"
#include "properties/plan/steps.h"
#include "properties/traced/destination.h"
#include "properties/traced/mend.h"

namespace shardcheck {
namespace {

constexpr const char* kOtherOutputs = "outputs with other weights";
constexpr const char* kDestinationReport = "destination";
// Of the largest output. Sums in another order stay far below it, and misplaced weights far above.
constexpr double kTightShare = 1e-4;

// Each layer's outputs are about as large as its inputs, so that none is drowned by another.
Tensor WeightFor(const SourceTensor& source, const SourceTensor* scaled, uint64_t seed) {
  Tensor values = StreamValues(seed, source.key, source.dtype, source.shape);
  if (Info(source.dtype).family != Family::kFloat || Info(source.dtype).size_bytes == 1)
    return values;
  const Shape& shape = scaled != nullptr ? scaled->shape : source.shape;
  const int64_t inputs = shape.size() < 2   ? 1
                         : shape.size() < 4 ? shape.back()
                                            : ElementCount(shape) / std::max<int64_t>(1, shape[0]);
  double factor =
      std::exp2(-std::floor(std::log2(static_cast<double>(std::max<int64_t>(1, inputs))) / 2));
  if (scaled != nullptr && Info(scaled->dtype).family != Family::kFloat) factor /= 16;
  return Rewritten(values, [factor, positive = StaysPositive(source.key)](int64_t, Tensor& block) {
    for (int64_t i = 0; i < block.size(); ++i)
      block.Set(i, factor * (positive ? std::abs(block.At(i)) : block.At(i)));
  });
}

// Two checkpoints for a source, and the keys for which it keeps its own values.
struct Weights {
  Weights(const Subject& subject, const Inventory& model, uint64_t seed, const Names& varied)
      : kept(model.ObjectKeys()) {
    const std::vector<SourceTensor> sources = SourcesOf(model.state);
    const Names patterns = PatternsOf(varied);
    for (int index = 0; index < std::ssize(sources); ++index) {
      const SourceTensor& source = sources[index];
      const auto scaled = std::ranges::find(sources, index, &SourceTensor::scales);
      const Holding* live = model.live.Find(source.key);
      const bool is_float = Info(source.dtype).family >= Family::kFloat;
      // A mask, an index or a rotary table cannot be just anything, and what is dropped is assumed.
      const bool is_assumed = source.tied.empty() && MatchesAny(subject.drops, source.key);
      const bool keeps =
          is_assumed || (source.scales < 0 && scaled == sources.end() &&
                         (!is_float || (live != nullptr && live->role == Role::kBuffer)));
      for (size_t pass = 0; pass < passes.size(); ++pass) {
        if (pass == 1 && !varied.empty() && !Contains(patterns, PatternsOf({source.key})[0]))
          continue;
        Tensor tensor =
            WeightFor(source, scaled != sources.end() ? &*scaled : nullptr, seed + pass);
        if (!model.IsLarge()) tensor = {source.dtype, source.shape, tensor.Block(0, tensor.size())};
        passes[pass].push_back({source.key, tensor, ""});
        for (const std::string& key : source.tied)
          passes[pass].push_back({key, tensor, source.key});
      }
      if (!keeps) continue;
      for (Names* list : {&kept, &replaceable}) {
        if (list == &replaceable && (is_assumed || !is_float)) continue;
        list->push_back(source.key);
        list->insert(list->end(), source.tied.begin(), source.tied.end());
      }
    }
  }

  std::vector<State> passes = {{}, {}};
  Names kept;
  Names replaceable;
};

// The coarsest dtype that the ranks compute in, or have rounded weights to.
DType PrecisionOf(const Evidence& evidence, const Inventory& source, DType of_outputs) {
  const auto digits = [](DType dtype) {
    return Info(dtype).family == Family::kFloat ? Info(dtype).mantissa_bits : 7;
  };
  DType coarsest = of_outputs;
  for (const RankRecord& record : evidence.ranks) {
    const std::vector<Holding>& held = record.reports.at(kDestinationReport).holdings();
    for (const Holding& one : held) {
      const bool is_weight = MayBeQuantized(one) ? FindScales(one, held) != nullptr ||
                                                       Info(one.dtype).family == Family::kFloat
                                                 : Info(one.dtype).family == Family::kFloat;
      const bool is_sources =
          MayBeQuantized(one) &&
          std::ranges::count(source.state.holdings(), one.dtype, &Holding::dtype) > 0;
      if (is_weight && !is_sources && digits(one.dtype) < digits(coarsest)) coarsest = one.dtype;
    }
  }
  return coarsest;
}

Tolerances OutputTolerances(const Report& expected, const std::vector<ToleranceRule>& rules,
                            const std::function<DType(DType)>& precision_of) {
  Tolerances tolerances;
  for (const Holding& output : expected.holdings()) {
    if (!output.local) continue;
    double largest = 0;
    for (int64_t i = 0; i < output.local->size(); ++i) {
      if (const double size = std::abs(output.local->At(i)); std::isfinite(size))
        largest = std::max(largest, size);
    }
    Tolerance allowed;
    if (Info(output.dtype).family >= Family::kFloat) {
      const DTypeInfo& info = Info(precision_of(output.dtype));
      const int digits = info.family >= Family::kFloat ? info.mantissa_bits : 7;
      allowed.atol = std::clamp(std::ldexp(8, -digits), kTightShare, 0.25) * largest;
    }
    tolerances[output.key] = MatchTolerance(rules, output.key, output.dtype).value_or(allowed);
  }
  return tolerances;
}

Verdict Misdeclared(const std::string& problem) {
  return Verdict::Of(Verdict::Outcome::kMisdeclared, problem);
}

// A rank may give some of the outputs, or none, and in a dtype of its own.
Verdict CompareOutputs(const Report& expected, const Tolerances& tolerances,
                       const Evidence& evidence, const std::string& name) {
  std::deque<Report> reports;
  std::vector<Sighting> sightings = Sightings(evidence, name);
  std::set<std::string> given;
  Names keys;
  for (const Holding& output : expected.holdings()) keys.push_back(output.key);
  for (Sighting& sighting : sightings) {
    std::vector<Holding> outputs = sighting.report->holdings();
    for (Holding& output : outputs) {
      const Holding* want = expected.Find(output.key);
      if (want == nullptr) {
        return Misdeclared(fmt::format("rank {} gives the output '{}', but the source gives {}",
                                       sighting.rank, output.key, QuotedFew(keys)));
      }
      if (want->shape != output.shape) {
        return Misdeclared(
            fmt::format("the output '{}' has shape {} on rank {}, but {} from the source",
                        output.key, Describe(output.shape), sighting.rank, Describe(want->shape)));
      }
      given.insert(output.key);
      if (output.local) output.local = Cast(*output.local, output.dtype = want->dtype);
    }
    sighting.report = &reports.emplace_back(std::move(outputs), Json{{"excused", {""}}});
  }
  for (const std::string& key : keys) {
    if (!given.contains(key)) return Misdeclared(fmt::format("no rank gives the output '{}'", key));
  }
  Verdict verdict = JudgeTensors({.report = expected,
                                  .tolerances = tolerances,
                                  .step = "outputs",
                                  .what = "outputs",
                                  .objects = true,
                                  .computed = true},
                                 sightings);
  verdict.finding.site = verdict.finding.what;
  return verdict;
}

// Whether other weights give the source other outputs, so that agreeing means something.
bool DependsOnWeights(const RankRecord& reference, const Tolerances& tolerances) {
  return std::ranges::any_of(
      reference.reports.at(kMappedOutputs).holdings(), [&](const Holding& output) {
        const Holding* other = reference.reports.at(kOtherOutputs).Find(output.key);
        if (other == nullptr || !AreOfOneForm(output, *other)) return true;
        return output.local && other->local &&
               Compare(*output.local, *other->local, tolerances.at(output.key)).count > 0;
      });
}

Plan PlanMappedOutputs(const Case& test_case, const Weights& weights) {
  const Build& build = test_case.model;
  Plan plan;
  plan.source = JoinPasses(weights.passes);
  Steps reference = KeepSourceSteps(build, weights.kept, weights.replaceable);
  Steps ranks = reference;
  if (reference.empty()) reference = BuildSteps(build, false, false);
  ranks.push_back(IntoStep(build));
  for (const size_t pass : {1, 0}) {
    const char* name = pass == 0 ? kMappedOutputs : kOtherOutputs;
    Append(reference,
           {PassStep(pass), {Op::kLoad, {{"route", "plain"}}}, ReportStep(Op::kOutputs, name)});
    if (pass == 1 && !kLoads.IsOn(test_case)) continue;
    Append(ranks, {PassStep(pass), LoadDestinationStep(0, pass == 0 && kLoads.IsOn(test_case)),
                   ObserveDestinationStep(kDestinationReport, false),
                   ReportStep(Op::kDestinationOutputs, name)});
  }
  plan.stages = {{kReferenceStage, kSingleDevice, reference},
                 {kRanksStage, test_case.world, ranks}};
  return plan;
}

Attempt CompareIn(const Lab& lab, const Case& test_case, const Names& varied) {
  Attempt attempt = {.model = lab.admit(test_case)};
  Verdict& verdict = attempt.verdict;
  if (attempt.model == nullptr) return {Misdeclared("the source cannot be built in float32")};
  const Weights weights(lab.subject, *attempt.model, test_case.data_seed, varied);
  const Plan& plan = attempt.plan = PlanMappedOutputs(test_case, weights);
  for (const Stage& stage : plan.stages) {
    const Evidence& evidence =
        attempt.stages.emplace_back(lab.Perform(stage, plan.source, lab.fresh));
    if (evidence.end == Evidence::End::kFinished) continue;
    verdict = stage.world == kSingleDevice ? JudgeSingleDevice(evidence) : JudgeEnding(evidence);
    return attempt;
  }
  const RankRecord& reference = attempt.reference().ranks.front();
  const Report& expected = reference.reports.at(kMappedOutputs);
  DType coarsest = DType::kFloat32;
  attempt.tolerances = OutputTolerances(expected, lab.rules, [&](DType dtype) {
    return coarsest = PrecisionOf(attempt.sharded(), *attempt.model, dtype);
  });
  const auto judge = [&](const Evidence& evidence, const std::string& name) {
    return CompareOutputs(expected, attempt.tolerances, evidence, name);
  };
  verdict = judge(attempt.sharded(), kMappedOutputs);
  if (verdict.agrees() && !DependsOnWeights(reference, attempt.tolerances))
    verdict = Verdict::Of(Verdict::Outcome::kNotRun,
                          "the source's outputs do not change with its weights");
  if (Info(coarsest).size_bytes < 4) {
    verdict.notes.insert(fmt::format(
        "the destination has {} where float32 was asked for, so outputs are compared loosely",
        Info(coarsest).name));
  }
  int64_t total = 0;
  for (const SourceTensor& source : SourcesOf(attempt.model->state)) total += source.size();
  for (const Sighting& sighting : Sightings(attempt.sharded(), kDestinationReport)) {
    int64_t held = 0;
    for (const SourceTensor& tensor : SourcesOf(*sighting.report))
      held += ElementCount(sighting.report->Find(tensor.key)->local_shape);
    attempt.spread.split |= test_case.world > 1 && held < total;
  }
  if (lab.explains && verdict.found() && verdict.finding.code == Code::kWrongValues) {
    const Probed probed = TraceOnRanks(lab, attempt.model->state, test_case.data_seed,
                                       ProbingOfMapping(lab.subject, test_case, *attempt.model));
    State sent = weights.passes[0];
    std::erase_if(sent,
                  [&](const NamedTensor& entry) { return Contains(weights.kept, entry.key); });
    attempt.map = probed.map;
    if (probed.map != nullptr) {
      attempt.cause = FindMend(lab, *probed.map, sent, plan,
                               [&](const Evidence& evidence, const std::string& name) {
                                 return judge(evidence, name).agrees();
                               });
    }
  }
  return attempt;
}

// In float32, unless the mapping has no such dtype and cannot run in it.
Attempt CompareTightly(const Lab& lab, const Case& test_case, const Names& varied) {
  Case tight = test_case;
  if (!tight.model.dtype.empty()) tight.model.dtype = tight.saved.dtype = "float32";
  Attempt attempt = CompareIn(lab, tight, varied);
  const bool ran =
      attempt.sharded().end == Evidence::End::kFinished && !attempt.sharded().ranks.empty();
  if (ran || tight == test_case || lab.subject.dtype.IndexOf("float32")) return attempt;
  return CompareIn(lab, test_case, varied);
}

}  // namespace

Attempt CheckMappedOutputs(const Lab& lab, const Case& test_case) {
  return CompareTightly(lab, test_case, {});
}

bool OutputsVouchFor(const Lab& lab, const Case& test_case, const Names& sources,
                     bool on_every_rank) {
  if (!lab.subject.Has("outputs")) return false;
  const Attempt attempt =
      CompareTightly({lab.executor, lab.subject, lab.rules, lab.admit}, test_case, sources);
  return attempt.verdict.agrees() && attempt.verdict.notes.empty() &&
         (!on_every_rank ||
          std::ssize(Sightings(attempt.sharded(), kMappedOutputs)) == test_case.world);
}

}  // namespace shardcheck
