#include "harness/search/trial.h"

#include <algorithm>

#include "harness/judge/endings.h"
#include "harness/protocol/ledger.h"
#include "harness/search/assess.h"
#include "properties/plan/checks.h"
#include "properties/rules.h"

namespace shardcheck {
namespace {

using Outcome = Verdict::Outcome;
using InventoryPointer = std::shared_ptr<const Inventory>;

constexpr size_t kDescriptionsMax = 256;

State CastLike(State source, const Report& state) {
  for (NamedTensor& entry : source) {
    if (const Holding* held = state.Find(entry.key)) entry.tensor = Cast(entry.tensor, held->dtype);
  }
  return SpoolState(std::move(source));
}

Verdict OnSingleDevice(Verdict verdict) {
  verdict.finding.step = kSingleDeviceStep;
  verdict.finding.ranks.clear();
  return verdict;
}

// Holds the single device to the golden, then gives its report the golden's values.
Verdict AdoptGolden(const Golden& golden, const Check& check,
                    const std::vector<ToleranceRule>& rules, Report& result) {
  std::vector<Holding> recorded;
  for (const NamedTensor& entry : golden.expected)
    recorded.push_back(HoldWhole(entry.key, entry.tensor));
  const Report expected(std::move(recorded));
  std::vector<Holding> holdings = result.holdings();
  std::vector<Holding> tensors = holdings;
  std::erase_if(tensors, [](const Holding& holding) { return holding.role == Role::kObject; });
  const Report actual(std::move(tensors));
  Verdict verdict =
      JudgeTensors({.report = expected,
                    .tolerances = CheckTolerances(check, expected, golden.source, rules),
                    .step = kSingleDeviceStep,
                    .what = "against the golden"},
                   {{kOneDevice, &actual}});
  for (Holding& holding : holdings) {
    const Holding* recorded_holding = expected.Find(holding.key);
    if (recorded_holding != nullptr && !verdict.found()) holding.local = recorded_holding->local;
  }
  result = verdict.found() ? expected : Report(std::move(holdings), result.facts());
  return verdict.found() ? OnSingleDevice(verdict) : verdict;
}

// Whether a rank was still at work, and not waiting for one that had ended.
bool AnyBusy(const Evidence& evidence) {
  for (int rank = 0; rank < std::ssize(evidence.ranks); ++rank) {
    if (evidence.ranks[rank].ending == Ending::kRunning && !FindUnmatched(evidence.ranks, rank))
      return true;
  }
  return false;
}

bool RefusedWhereItMay(const Plan& plan, const RankRecord& reference) {
  const auto last = std::find_if(plan.reference.rbegin(), plan.reference.rend(),
                                 [&](const Step& step) { return Label(step) == plan.refusable; });
  return reference.ending == Ending::kRaised &&
         reference.steps_begun == plan.reference.rend() - last;
}

// The check whose expected report is the property's result.
const Check& ResultCheck(const Plan& plan, const Property& property) {
  const auto is_result = [&](const Check& check) { return check.expected == property.result; };
  return *std::find_if(plan.checks.begin(), plan.checks.end(), is_result);
}

Verdict AcceptedThoughDeclared(const Plan& plan) {
  if (plan.refusable == "load") {
    return Verdict::Of(Outcome::kBroken,
                       "one device accepts a checkpoint that the subject says it refuses");
  }
  const std::string text = "accepts parameters that the subject says it refuses";
  return OnSingleDevice(Verdict::Of(
      {.kind = Kind::kAccepted, .message = "one device " + text, .lines = {{"one device", text}}}));
}

bool DeclaresRefusal(const RankRecord& reference) {
  const Report* declaration = reference.Find("declaration");
  return declaration != nullptr && declaration->facts().at("refuses").get<bool>();
}

}  // namespace

Trial::Trial(Executor& executor, const Subject& subject, std::vector<ToleranceRule> rules)
    : executor_(executor), subject_(subject), rules_(std::move(rules)) {
  rules_.insert(rules_.end(), subject.tolerances.begin(), subject.tolerances.end());
}

Trial::Description Trial::Describe(const Build& build, bool control) {
  const std::string key = fmt::format("{} {} {}", Dump(build.params), build.dtype, control);
  if (const auto found = descriptions_.find(key); found != descriptions_.end())
    return found->second;
  if (descriptions_.size() >= kDescriptionsMax) descriptions_.clear();
  return descriptions_.emplace(key, DescribeAnew(build, control)).first->second;
}

Trial::Description Trial::DescribeAnew(const Build& build, bool control) {
  const auto perform = [&](const Steps& steps) {
    return executor_.Perform(subject_.name, kSingleDevice, steps, {}, false);
  };
  if (subject_.has_where) {
    const Evidence evidence = perform({{"admit", {{"params", build.params}}}});
    if (evidence.end != Evidence::End::kFinished) return JudgeSingleDevice(evidence);
    if (!evidence.ranks[0].reports.at("admission").facts().at("admitted").get<bool>()) {
      return Verdict::Of(Outcome::kNotRun, "the subject's where excludes the parameters");
    }
  }
  Steps steps = BuildSteps(build, !executor_.HasValues(), control);
  steps.push_back({"describe"});
  const Evidence evidence = perform(steps);
  if (evidence.end != Evidence::End::kFinished) return JudgeSingleDevice(evidence);
  auto inventory = std::make_shared<const Inventory>(evidence.ranks[0]);
  for (const Holding& entry : inventory->state.holdings()) {
    if (!std::holds_alternative<Whole>(entry.layout)) {
      return Verdict::Of(Outcome::kInconclusive,
                         fmt::format("no values can be made for '{}': it is {}", entry.key,
                                     shardcheck::Describe(entry.layout)));
    }
  }
  return inventory;
}

std::shared_ptr<const Inventory> Trial::Inventoried(const Build& build) {
  const Description description = Describe(build, false);
  const auto* inventory = std::get_if<InventoryPointer>(&description);
  return inventory != nullptr ? *inventory : nullptr;
}

std::optional<std::string> Trial::Screen(const Setting& setting) {
  if (!setting.values && !FindProperty(setting.test_case.property).basic) {
    return setting.test_case.property + " compares values, which fake ranks do not have";
  }
  for (const Stack& stack : setting.test_case.stacks) {
    if (!stack.path.empty() && !Contains(setting.model.wrappable, stack.path)) {
      return fmt::format("the model has no module '{}' to wrap", stack.path);
    }
  }
  if (auto rule = ExcludedFromCompiled(executor_, subject_, setting.test_case)) return rule;
  if (auto rule = ExcludingRule(setting)) return rule;
  for (const std::string& capability : NeededCapabilities(setting)) {
    if (const auto cause = executor_.Lacks(capability)) {
      return fmt::format("{} does not work here: {}", capability, *cause);
    }
  }
  return std::nullopt;
}

Attempt Trial::Run(const Case& test_case, const TrialOptions& options) {
  Attempt attempt;
  const Description model = Describe(test_case.model, options.control);
  const Description saved = Describe(test_case.saved, options.control);
  for (const Description* description : {&model, &saved}) {
    if (const auto* verdict = std::get_if<Verdict>(description)) {
      attempt.verdict = *verdict;
      return attempt;
    }
  }
  Setting setting{subject_,
                  test_case,
                  *std::get<InventoryPointer>(model),
                  *std::get<InventoryPointer>(saved),
                  options.control,
                  executor_.HasValues()};
  if (const auto reason = options.reference_only ? std::nullopt : Screen(setting)) {
    attempt.verdict = Verdict::Of(Outcome::kNotRun, *reason);
    return attempt;
  }
  if (subject_.has_weights && setting.values && options.golden == nullptr) {
    auto weights = weights_.Fetch(test_case.saved.params);
    if (auto* verdict = std::get_if<Verdict>(&weights)) return {std::move(*verdict)};
    // Not the control's, which lacks the hooks that rename keys.
    const Report& state = Inventoried(test_case.saved)->state;
    setting.weights = FitWeights(subject_, std::get<State>(weights), state);
  }
  Perform(setting, options, attempt);
  return attempt;
}

bool Trial::PerformOnOneDevice(const Setting& setting, const TrialOptions& options,
                               Attempt& attempt) {
  const Property& property = FindProperty(setting.test_case.property);
  Plan& plan = attempt.plan;
  Verdict& verdict = attempt.verdict;
  std::vector<ToleranceRule> rules = rules_;
  if (options.golden != nullptr) {
    plan.source = options.golden->source;
    rules.insert(rules.end(), options.golden->tolerances.begin(), options.golden->tolerances.end());
  }
  attempt.reference = {.ranks = {{.ending = Ending::kFinished}}};
  if (!plan.reference.empty()) {
    attempt.reference = executor_.Perform(
        subject_.name, kSingleDevice, plan.reference,
        options.cast_first ? CastLike(plan.source, setting.model.state) : plan.source,
        options.fresh);
  }
  RankRecord& reference = attempt.reference.ranks.front();
  const bool declared = DeclaresRefusal(reference);
  const bool refused = RefusedWhereItMay(plan, reference);
  if (refused && options.golden != nullptr) {
    verdict = OnSingleDevice(JudgeEnding(attempt.reference));
    verdict.finding.lines.front().label = Who({kOneDevice});
  } else if (reference.ending != Ending::kFinished && !refused) {
    verdict = JudgeSingleDevice(attempt.reference);
  } else if (declared && !refused) {
    verdict = AcceptedThoughDeclared(plan);
  } else if (!refused && !property.result.empty()) {
    Report& result = reference.reports.at(property.result);
    const Check& check = ResultCheck(plan, property);
    if (options.golden != nullptr) verdict = AdoptGolden(*options.golden, check, rules, result);
    attempt.tolerances = CheckTolerances(check, result, plan.source, rules);
  } else if (refused && options.reference_only) {
    verdict = declared ? Verdict::Of(Outcome::kNotRun, "the subject refuses the checkpoint")
                       : JudgeSingleDevice(attempt.reference);
  }
  for (const Check& check : plan.checks) {
    const Report* expected =
        check.form == Check::Form::kUnchanged ? nullptr : reference.Find(check.expected);
    attempt.check_tolerances.push_back(expected == nullptr ? Tolerances()
                                       : check.expected == property.result
                                           ? attempt.tolerances
                                           : CheckTolerances(check, *expected, plan.source, rules));
  }
  return refused;
}

void Trial::PerformOnRanks(int world, const Steps& steps, bool fresh, bool refusing,
                           Attempt& attempt) {
  const auto perform = [&](bool anew) {
    attempt.sharded = executor_.Perform(subject_.name, world, steps, attempt.plan.source, anew);
  };
  perform(fresh);
  // A slow rank may yet accept the checkpoint, and only a fresh world waits to see.
  if (refusing && !fresh && AnyBusy(attempt.sharded)) perform(true);
  for (StepMemory& step : MeasureMemory(attempt.sharded)) attempt.memory.push_back(std::move(step));
  for (const char* name : {kFilledReport, kShardedReport}) {
    attempt.spread.Add(MeasureSpread(Sightings(attempt.sharded, name)));
  }
}

Plan Trial::Prepare(const Setting& setting) {
  const Property& property = FindProperty(setting.test_case.property);
  const Subject& subject = setting.subject;
  Plan plan = property.plan(setting);
  plan.source = SpoolState(std::move(plan.source));
  if (!setting.values) {
    RemoveValues(setting, plan);
  } else if (property.counts_memory && !subject.compiled &&
             (subject.counts_memory || setting.model.IsLarge())) {
    CountMemory(plan.saving);
    CountMemory(plan.sharded);
  }
  return plan;
}

void Trial::Perform(const Setting& setting, const TrialOptions& options, Attempt& attempt) {
  Plan& plan = attempt.plan = Prepare(setting);
  if (subject_.counts_memory && (!setting.values || subject_.compiled))
    attempt.verdict.notes.insert("memory is counted only for Python subjects on real ranks");
  fs::path folder;
  if (plan.keeps_files) {
    const std::optional<fs::path> made = executor_.CaseFolder();
    if (!made) {
      attempt.verdict = Verdict::Of(Outcome::kNotRun,
                                    "the machines of a cluster share no folder for saved files");
      return;
    }
    folder = *made;
    for (Steps* steps : {&plan.reference, &plan.saving, &plan.sharded}) {
      if (!steps->empty())
        steps->insert(steps->begin(), {"prepare:folder", {{"path", folder.string()}}});
    }
  }
  const bool refused = PerformOnOneDevice(setting, options, attempt);
  if (!attempt.verdict.agrees() || options.reference_only) return;

  const bool refusing = refused || !plan.may_refuse.empty();
  Assessment assessment(setting, folder, attempt);
  if (!plan.saving.empty()) {
    PerformOnRanks(plan.saving_world, plan.saving, options.fresh, refusing, attempt);
    if (!assessment.JudgeWorld(plan.saving)) return;
  }
  PerformOnRanks(plan.ends_on_one_device ? kSingleDevice : setting.test_case.world, plan.sharded,
                 options.fresh, refusing, attempt);
  if (refused) {
    const bool declared = plan.expects_refusal || DeclaresRefusal(attempt.reference.ranks.front());
    attempt.verdict = JudgeRefusal(attempt.reference, attempt.sharded, declared);
  } else {
    assessment.JudgeWorld(plan.sharded);
  }
}

}  // namespace shardcheck
