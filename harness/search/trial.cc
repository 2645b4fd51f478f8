#include "harness/search/trial.h"

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/judge/endings.h"
#include "harness/protocol/ledger.h"
#include "harness/search/assess.h"
#include "properties/plan/checks.h"
#include "properties/rules.h"
#include "properties/traced/destination.h"

namespace shardcheck {
namespace {

using Outcome = Verdict::Outcome;
using InventoryPointer = std::shared_ptr<const Inventory>;

constexpr size_t kDescriptionsMax = 256;
constexpr size_t kHistoryMax = 256;
constexpr const char* kNoSharedFolder = "the machines of a cluster share no folder for saved files";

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
                    const std::vector<ToleranceRule>& rules, const Names& ignored, Report& result) {
  std::vector<Holding> recorded;
  for (const NamedTensor& entry : golden.expected)
    recorded.push_back(HoldWhole(entry.key, entry.tensor));
  const Report expected = Report(std::move(recorded)).Without(ignored);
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
  const Steps& steps = plan.stages.front().steps;
  const auto last = std::find_if(steps.rbegin(), steps.rend(),
                                 [&](const Step& step) { return Label(step) == plan.refusable; });
  return reference.ending == Ending::kRaised && reference.steps_begun == steps.rend() - last;
}

Verdict AcceptedThoughDeclared(const Plan& plan) {
  if (plan.refusable == "load") {
    return Verdict::Of(Outcome::kBroken,
                       "one device accepts a checkpoint that the subject says it refuses");
  }
  return OnSingleDevice(Verdict::Of({.code = Code::kAccepted, .details = {Refusal{}}}));
}

bool DeclaresRefusal(const RankRecord& reference) {
  const Report* declaration = reference.Find("declaration");
  return declaration != nullptr && declaration->facts().at("refuses").get<bool>();
}

std::optional<std::string> WhyLacking(Executor& executor, const std::string& capability) {
  const std::optional<std::string> cause = executor.Lacks(capability);
  if (!cause) return std::nullopt;
  return fmt::format("{} does not work here: {}", capability, *cause);
}

// Whether the case must run again with tame values: something refused the wide ones, or computed
// with them.
bool NeedsTameValues(const Attempt& attempt) {
  const Verdict& verdict = attempt.verdict;
  if (verdict.outcome == Outcome::kBroken || verdict.outcome == Outcome::kInconclusive)
    return attempt.stages.back().end != Evidence::End::kTimeout;
  if (verdict.agrees()) return attempt.left_unjudged;
  return attempt.RefusedBySubject() ||
         std::ranges::any_of(verdict.finding.details, [](const Detail& detail) {
           const auto* values = std::get_if<WrongValues>(&detail);
           return values != nullptr && !values->tolerance.exact();
         });
}

// Whether the step that raised is a load that follows another into the same model.
bool IsSecondLoad(const Steps& steps, const RankRecord& record) {
  const auto failed = steps.begin() + record.steps_begun - 1;
  return failed->op == Op::kLoad && std::any_of(steps.begin(), failed, [](const Step& step) {
           return step.arguments.value("other", false);
         });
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
  if (subject_.has_where && (subject_.compiled || !subject_.where_names_world)) {
    const Evidence evidence = perform({{Op::kAdmit, {{"params", build.params}}}});
    if (evidence.end != Evidence::End::kFinished) return JudgeSingleDevice(evidence);
    if (!evidence.ranks[0].reports.at("admission").facts().at("admitted").get<bool>()) {
      return Verdict::Of(Outcome::kNotRun, "the subject's where excludes the parameters");
    }
  }
  if (subject_.is_trainer()) return std::make_shared<const Inventory>();
  Steps steps = BuildSteps(build, !executor_.HasValues(), control);
  steps.push_back({Op::kDescribe});
  const bool fills_meta =
      Contains(subject_.inits, "meta") && (Contains(subject_.loads, kOwn) || subject_.Has("read"));
  if (fills_meta && !control && !subject_.compiled && executor_.HasValues())
    steps.back().arguments["reseeded"] = true;
  if (subject_.Has("outputs") && !subject_.generated && !subject_.is_mapping && !control &&
      executor_.HasValues())
    steps.push_back(ReportStep(Op::kObserveCalls, kCallsReport));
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
  if (auto rule = ExcludingRule(setting)) return rule;
  for (const std::string& capability : NeededCapabilities(setting)) {
    if (auto reason = WhyLacking(executor_, capability)) return reason;
  }
  return std::nullopt;
}

std::optional<std::string> Trial::Exclusion(const Case& test_case) {
  if (exclusions_.size() >= kDescriptionsMax) exclusions_.clear();
  Case saved = SavingCase(test_case);
  saved.model = saved.saved;
  for (const Case* one : {&test_case, &std::as_const(saved)}) {
    const std::string key =
        fmt::format("{} {} {}", Dump(one->model.params), one->world, one->route);
    if (!exclusions_.contains(key)) exclusions_[key] = ExcludedBySubject(executor_, subject_, *one);
    if (exclusions_[key]) return exclusions_[key];
  }
  return std::nullopt;
}

bool Trial::Excludes(const Case& test_case) {
  const Description description =
      Exclusion(test_case) ? Verdict::Of(Outcome::kNotRun, "") : Describe(test_case.model, false);
  const auto* verdict = std::get_if<Verdict>(&description);
  return verdict != nullptr && verdict->outcome == Outcome::kNotRun;
}

std::shared_ptr<const TraceMap> Trial::MapOf(const Case& test_case) {
  const Lab lab = MakeLab({});
  const InventoryPointer model = lab.admit(test_case);
  if (model == nullptr || !executor_.HasValues() || subject_.is_trainer()) return nullptr;
  if (!subject_.is_mapping) return MapOfSubject(lab, test_case, *model);
  return TraceOnRanks(lab, model->state, test_case.data_seed,
                      ProbingOfMapping(subject_, test_case, *model))
      .map;
}

Lab Trial::MakeLab(const TrialOptions& options) {
  const auto admit = [this](const Case& test_case) {
    return Exclusion(test_case) ? nullptr : Inventoried(test_case.model);
  };
  return {executor_,     subject_,         rules_,  admit,
          options.fresh, options.explains, nullptr, &shared_runs_};
}

Attempt Trial::RunMapping(const Case& test_case, const TrialOptions& options) {
  Lab lab = MakeLab(options);
  if (!executor_.HasValues())
    return {Verdict::Of(Outcome::kNotRun,
                        "a mapping is traced by its values, which fake ranks do not have")};
  if (options.golden != nullptr) {
    const auto recorded =
        std::ranges::find(options.golden->maps, test_case.world, &TraceMap::world);
    if (recorded == options.golden->maps.end())
      return {Verdict::Of(Outcome::kNotRun, "the golden has no map for the world size")};
    lab.recorded = &*recorded;
  }
  return FindProperty(test_case.property).check_mapping(lab, test_case);
}

Attempt Trial::RunTrainer(const Case& test_case, const TrialOptions& options) {
  if (const auto reason = Exclusion(test_case)) return {Verdict::Of(Outcome::kNotRun, *reason)};
  const Description model = Describe(test_case.model, false);
  if (const auto* verdict = std::get_if<Verdict>(&model)) return {*verdict};
  if (!executor_.HasValues())
    return {
        Verdict::Of(Outcome::kNotRun, "a trainer computes values, which fake ranks do not have")};
  if (!executor_.CaseFolder()) return {Verdict::Of(Outcome::kNotRun, kNoSharedFolder)};
  return FindProperty(test_case.property).check_trainer(MakeLab(options), test_case);
}

Attempt Trial::Run(const Case& test_case, const TrialOptions& options) {
  if (subject_.is_trainer()) return RunTrainer(test_case, options);
  if (!test_case.after.empty()) {
    Case last = test_case;
    TrialOptions warm = options;
    warm.fresh = false;
    // Describing a model is no part of a history, so it comes before the new processes.
    for (const Case& earlier : test_case.after) Inventoried(earlier.model);
    Inventoried(test_case.model);
    executor_.Reset();
    std::vector<Attempt> earlier;
    for (const Case& one : std::exchange(last.after, {}))
      earlier.push_back(Run(one, {.control = options.control}));
    Attempt attempt = Run(last, warm);
    attempt.earlier = std::move(earlier);
    return attempt;
  }
  Attempt attempt = RunAlone(test_case, options, kMagnitudes.IsOn(test_case));
  if (attempt.wide && NeedsTameValues(attempt)) {
    const bool refused = attempt.RefusedBySubject();
    attempt = RunAlone(test_case, options, false);
    if (refused && attempt.verdict.agrees())
      attempt.verdict.notes.insert("the subject refuses wide values, so it got tame ones");
  }
  if (is_expected_ && attempt.verdict.found() && is_expected_(test_case, attempt.verdict.finding)) {
    for (Finding& other : attempt.verdict.beside) {
      if (is_expected_(test_case, other)) continue;
      std::swap(other, attempt.verdict.finding);
      break;
    }
  }
  if (!options.control && !attempt.sharded().ranks.empty()) Remember(test_case);
  if (const auto reason = Excuse(test_case, attempt))
    attempt.verdict = Verdict::Of(Outcome::kNotRun, *reason);
  return attempt;
}

void Trial::Remember(const Case& test_case) {
  if (history_.size() == kHistoryMax) history_.pop_front();
  history_.push_back(test_case);
}

std::optional<std::string> Trial::Excuse(const Case& test_case, const Attempt& attempt) {
  const auto is_replaced = [](const Sighting& one) {
    return one.report->facts().contains("replaced");
  };
  if (attempt.verdict.found() && attempt.verdict.finding.code == Code::kUnfrozen &&
      kHistory.In(test_case) == "freeze" &&
      std::ranges::any_of(Sightings(attempt.sharded(), kLoadedReport), is_replaced))
    return "a load that returns another model owes nothing to the one that was frozen";
  if (attempt.stages.empty() || attempt.stages.back().end != Evidence::End::kFailed)
    return std::nullopt;
  const Steps& steps = attempt.plan.stages[attempt.stages.size() - 1].steps;
  for (const RankRecord& record : attempt.stages.back().ranks) {
    if (record.ending != Ending::kRaised || record.steps_begun == 0) continue;
    if (!subject_.generated && steps.at(record.steps_begun - 1).op == Op::kPrepareHistory)
      return fmt::format("the model cannot be given history={}", kHistory.In(test_case));
    if (test_case.meta && attempt.RefusedBySubject() && IsSecondLoad(steps, record))
      return "the subject's load refuses a model that has left the meta device";
    // Which dtypes a subject's own code sends is known only once it has.
    if (record.calls.empty() || !attempt.verdict.finding.CutsCaseShort()) continue;
    if (const auto capability = CapabilityToSend(record.calls.back().dtype)) {
      if (auto reason = WhyLacking(executor_, *capability)) return reason;
    }
  }
  return std::nullopt;
}

Evidence Trial::Execute(const Stage& stage, const State& source, bool fresh, Verdict& verdict) {
  Evidence evidence = executor_.Perform(subject_.name, stage.world, stage.steps, source, fresh);
  if (subject_.ignore.empty()) return evidence;
  verdict.notes.insert(fmt::format("the subject leaves out {}", QuotedFew(subject_.ignore)));
  for (RankRecord& record : evidence.ranks) {
    for (auto& [name, report] : record.reports) report = report.Without(subject_.ignore);
  }
  return evidence;
}

Attempt Trial::RunAlone(const Case& test_case, const TrialOptions& options, bool wide) {
  const bool may_trace = test_case.shard == kOwn && !subject_.is_mapping && !options.control &&
                         !options.reference_only && executor_.HasValues();
  // Most shards need no trace, so the first sign of one that does starts the tracing. A case in new
  // processes has had no earlier one to show that sign.
  const auto model =
      may_trace && options.fresh && !subject_.compiled ? Inventoried(test_case.model) : nullptr;
  const bool traces =
      may_trace && (layouts_.any_traced() || (model != nullptr && !model->IsLarge()));
  Attempt attempt = RunOnce(test_case, options, wide, traces);
  if (may_trace && !traces && MayNeedTracing(subject_, attempt)) {
    layouts_.Find(MakeLab(options), test_case, attempt.plan, true);
    if (layouts_.any_traced()) attempt = RunOnce(test_case, options, wide, true);
  }
  return attempt;
}

Attempt Trial::RunOnce(const Case& test_case, const TrialOptions& options, bool wide, bool traces) {
  Attempt attempt;
  if (const auto reason = options.reference_only ? std::nullopt : Exclusion(test_case))
    return {Verdict::Of(Outcome::kNotRun, *reason)};
  const Description model = Describe(test_case.model, options.control);
  const Description saved = Describe(test_case.saved, options.control);
  for (const Description* description : {&model, &saved}) {
    if (const auto* verdict = std::get_if<Verdict>(description)) {
      attempt.verdict = *verdict;
      return attempt;
    }
  }
  if (subject_.is_mapping) return RunMapping(test_case, options);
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
  // An update computes with the values, and a tensor subclass encodes them.
  attempt.wide = setting.wide = wide && setting.values && options.golden == nullptr &&
                                !kWithOptimizer.IsOn(test_case) && !setting.model.HasSubclass() &&
                                !setting.model.IsLarge();
  setting.call = options.call;
  setting.sought = options.sought;
  attempt.model = std::get<InventoryPointer>(model);
  Perform(setting, options, traces, attempt);
  const auto follow_up = FindProperty(test_case.property).follow_up;
  if (follow_up != nullptr && attempt.verdict.agrees() && !options.control &&
      !attempt.left_unjudged)
    follow_up(MakeLab(options), test_case, attempt);
  return attempt;
}

bool Trial::PerformOnOneDevice(const Setting& setting, const TrialOptions& options,
                               const std::vector<ToleranceRule>& rules, Attempt& attempt) {
  Plan& plan = attempt.plan;
  Verdict& verdict = attempt.verdict;
  Evidence& evidence = attempt.stages.emplace_back(
      plan.reference().empty()
          ? Evidence{.ranks = {{.ending = Ending::kFinished}}}
          : Execute(plan.stages.front(),
                    options.cast_first ? CastLike(plan.source, setting.model.state) : plan.source,
                    options.fresh, verdict));
  RankRecord& reference = evidence.ranks.front();
  const bool declared = DeclaresRefusal(reference);
  const bool refused = RefusedWhereItMay(plan, reference);
  if (refused && options.golden != nullptr) {
    verdict = OnSingleDevice(JudgeEnding(evidence));
    std::get<Whereabouts>(verdict.finding.details.front()).ranks = {kOneDevice};
  } else if (reference.ending != Ending::kFinished && !refused) {
    verdict = JudgeSingleDevice(evidence);
  } else if (declared && !refused) {
    verdict = AcceptedThoughDeclared(plan);
  } else if (options.golden != nullptr) {
    const std::string& result = FindProperty(setting.test_case.property).result;
    verdict = AdoptGolden(*options.golden, plan.checks[plan.CheckAgainst(result)], rules,
                          subject_.ignore, reference.reports.at(result));
  } else if (refused && options.reference_only) {
    verdict = declared ? Verdict::Of(Outcome::kNotRun, "the subject refuses the checkpoint")
                       : JudgeSingleDevice(evidence);
  }
  return refused;
}

void Trial::PerformOnRanks(const Stage& stage, bool fresh, bool refusing,
                           const StageLayouts& layouts, Attempt& attempt) {
  const auto perform = [&](bool anew) {
    return Execute(stage, attempt.plan.source, anew, attempt.verdict);
  };
  Evidence& evidence = attempt.stages.emplace_back(perform(fresh));
  // A slow rank may yet accept the checkpoint, and only a fresh world waits to see.
  if (refusing && !fresh && AnyBusy(evidence)) evidence = perform(true);
  if (!layouts.empty()) TranslateReports(subject_, layouts, attempt);
  for (StepMemory& step : MeasureMemory(evidence)) attempt.memory.push_back(std::move(step));
  for (const char* name : {kFilledReport, kShardedReport}) {
    attempt.spread.Add(MeasureSpread(Sightings(evidence, name)));
  }
}

Plan Trial::Prepare(const Setting& setting) {
  const Property& property = FindProperty(setting.test_case.property);
  const Subject& subject = setting.subject;
  Plan plan = property.plan(setting);
  plan.Validate();
  if (setting.call != nullptr && setting.values)
    plan.source = GenerateState(setting.call->passed, setting.test_case.data_seed, plan.source);
  plan.source = SpoolState(std::move(plan.source));
  if (!setting.values) {
    RemoveValues(setting, plan);
  } else if (property.counts_memory && !subject.compiled &&
             (subject.counts_memory || setting.model.IsLarge())) {
    for (size_t i = 1; i < plan.stages.size(); ++i) CountMemory(plan.stages[i].steps);
  }
  return plan;
}

void Trial::Perform(const Setting& setting, const TrialOptions& options, bool traces,
                    Attempt& attempt) {
  Plan& plan = attempt.plan = Prepare(setting);
  auto found = layouts_.Find(MakeLab(options), setting.test_case, plan, traces);
  if (auto* fault = std::get_if<Attempt>(&found)) {
    attempt = std::move(*fault);
    return;
  }
  const StageLayouts& layouts = std::get<StageLayouts>(found);
  if (const auto reason = layouts.empty() ? std::nullopt : AmendPlan(setting, layouts, plan)) {
    attempt.verdict = Verdict::Of(Outcome::kNotRun, *reason);
    return;
  }
  if (subject_.counts_memory && (!setting.values || subject_.compiled))
    attempt.verdict.notes.insert("memory is counted only for Python subjects on real ranks");
  const std::optional<fs::path> folder = plan.keeps_files ? executor_.CaseFolder() : fs::path();
  if (!folder) {
    attempt.verdict = Verdict::Of(Outcome::kNotRun, kNoSharedFolder);
    return;
  }
  for (Stage& stage : plan.stages) {
    if (plan.keeps_files && !stage.steps.empty())
      stage.steps.insert(stage.steps.begin(), {Op::kPrepareFolder, {{"path", folder->string()}}});
  }
  std::vector<ToleranceRule> rules = rules_;
  if (options.golden != nullptr) {
    plan.source = options.golden->source;
    rules.insert(rules.end(), options.golden->tolerances.begin(), options.golden->tolerances.end());
  }
  const bool refused = PerformOnOneDevice(setting, options, rules, attempt);
  if (!attempt.verdict.agrees() || options.reference_only) return;

  Assessment assessment(setting, rules, *folder, attempt);
  attempt.left_unjudged = attempt.wide && !assessment.OnlyMovesValues();
  for (size_t i = 1; i < plan.stages.size(); ++i) {
    PerformOnRanks(plan.stages[i], options.fresh, refused || !plan.may_refuse.empty(), layouts,
                   attempt);
    if (refused && i + 1 == plan.stages.size()) {
      const bool declared = plan.expects_refusal || DeclaresRefusal(attempt.reference().ranks[0]);
      attempt.verdict = JudgeRefusal(attempt.reference(), attempt.sharded(), declared);
    } else if (!assessment.JudgeStage()) {
      return;
    }
  }
}

}  // namespace shardcheck
