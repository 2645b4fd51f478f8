// output: after a load, the model computes what it does on one device, whatever the values of the
// parameters that the subject calls invariant.

#include <cmath>
#include <utility>

#include "properties/plan/steps.h"
#include "properties/property.h"
#include "properties/traced/outputs.h"

namespace shardcheck {
namespace {

constexpr const char* kOutputs = "outputs";
constexpr const char* kFirstRun = "outputs of the first run";

// The case's build, with each invariant parameter at its first value.
Build FirstRun(const Setting& setting) {
  Build build = setting.test_case.model;
  for (const Parameter& parameter : setting.subject.params) {
    if (parameter.invariant) build.params[parameter.name] = parameter.space.At(0);
  }
  return build;
}

// Weights of about the size that training gives, so that activations neither overflow nor saturate.
// Buffers keep the model's own values, since a variance or an index cannot be just anything.
State TameSource(const Setting& setting, Names& kept) {
  State source = setting.Source(setting.model.state);
  if (setting.subject.has_weights) return source;
  std::erase_if(source, [&](const NamedTensor& entry) {
    const Holding* live = setting.model.live.Find(entry.key);
    const bool keeps = (live != nullptr && live->role == Role::kBuffer) ||
                       Info(entry.tensor.dtype()).family < Family::kFloat;
    if (keeps) kept.push_back(entry.key);
    return keeps;
  });
  for (NamedTensor& entry : source) {
    Tensor& tensor = entry.tensor;
    if (tensor.shape().size() < 2 || tensor.size() == 0) continue;
    const int64_t inputs = tensor.size() / tensor.shape().front();
    const double scale = std::exp2(-std::ceil(std::log2(static_cast<double>(inputs)) / 2));
    tensor = Rewritten(tensor, [scale](int64_t /*start*/, Tensor& block) {
      for (int64_t i = 0; i < block.size(); ++i) block.Set(i, block.At(i) * scale);
    });
  }
  return source;
}

Steps LoadAfterHistory(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Step load = LoadStep(test_case);
  Steps steps;
  if (kFsdp1State.IsOn(test_case)) {
    // Only FSDP1 itself can write its other kinds of state dict.
    const Json type = {{"fsdp1_type", kFsdp1State.In(test_case)}};
    steps = {std::exchange(load, {Op::kLoadRankFile, type}), {Op::kSaveRankFile, type}};
  }
  // A pass may not survive poisoned buffers, and a new model's weights are not the source's anyway.
  if (!steps.empty() || !kHistory.IsOn(test_case)) steps.push_back(PoisonStep(true));
  Append(steps, HistorySteps(setting, true));
  steps.push_back(load);
  return steps;
}

Plan PlanOutput(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Names kept = setting.model.ObjectKeys();
  Plan plan(setting, {}, {}, TameSource(setting, kept));
  plan.refusable = "outputs";
  const Step keep = {Op::kKeepObjects, {{"keys", kept}}};
  const auto run_on_one_device = [&](const Build& build, const char* name) {
    Append(plan.reference(), BuildSteps(build, false, false));
    Append(
        plan.reference(),
        {keep, {Op::kLoad, {{"route", ReferenceRoute(setting)}}}, ReportStep(Op::kOutputs, name)});
  };
  Check check = Check::Of(kOutputs, "outputs", Check::Precision::kOutput);
  plan.checks = {check};
  if (const Build first = FirstRun(setting); first != test_case.model) {
    plan.reference() = {
        {Op::kDeclare, {{"params", test_case.model.params}, {"saved_params", first.params}}}};
    run_on_one_device(first, kFirstRun);
    check.actual.stage = kReferenceStage;
    check.expected.report = kFirstRun;
    check.step = kSingleDeviceStep;
    check.what = "outputs, against those with each invariant parameter at its first value";
    plan.checks.insert(plan.checks.begin(), check);
  }
  run_on_one_device(test_case.model, kOutputs);

  if (test_case.meta && !kept.empty()) {
    plan.ranks() = BuildSteps(test_case.model, false, false);
    plan.ranks().push_back(keep);
  }
  const bool materialize = test_case.route != kOwn || kHistory.IsOn(test_case);
  Append(plan.ranks(), ShardSteps(setting, materialize, test_case.meta ? Steps() : Steps{keep}));
  plan.ranks().push_back(ObserveStep(kShardedReport, false));
  Append(plan.ranks(), LoadAfterHistory(setting));
  plan.ranks().push_back(ReportStep(Op::kOutputs, kOutputs));
  plan.keeps_files = kFsdp1State.IsOn(test_case);
  return plan;
}

PropertyOptions OutputOptions(const Subject& subject, const std::vector<int>& /*worlds*/) {
  if (subject.is_mapping) return {kLoads};
  const auto eager = [](const Case& test_case) { return !test_case.meta; };
  return RareOptions(
      {kHistory.When(eager).Without({"freeze"}).Evenly(), kFsdp1State.When(UsesFsdp1)});
}

// A plain model computes nothing, so it can stand in only for the load.
bool OutputControl(const Accusation& failed, Case& control) {
  control.property = "load";
  return failed.finding.step != "outputs" && !kHistory.IsOn(failed.test_case);
}

}  // namespace

Property OutputProperty() {
  return {
      .name = "output",
      .needs = "a subject with outputs=",
      .builds_on = {"load", "mapping"},
      .result = kOutputs,
      .runs_forward = true,
      .with_real_weights = true,
      .moves_model = true,
      .plan = PlanOutput,
      .options = OutputOptions,
      .check_mapping = CheckMappedOutputs,
      .routes =
          [](const Subject& subject) { return subject.Has("outputs") ? subject.loads : Names(); },
      .control = OutputControl};
}

}  // namespace shardcheck
