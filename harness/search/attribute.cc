#include "harness/search/attribute.h"

#include <algorithm>

namespace shardcheck {
namespace {

// Whether torch raised, in a built-in route, with none of the subject's code on the stack.
bool RaisedInTorchAlone(const Case& test_case, const Attempt& attempt) {
  const Finding& finding = attempt.verdict.finding;
  if (finding.kind() != Kind::kRaised || test_case.route == kOwn) return false;
  const Frames frames = ForeignFrames(attempt.sharded().ranks.at(finding.ranks.at(0)).stack);
  return std::all_of(frames.begin(), frames.end(), IsInTorch);
}

// Whether the hook's own code changed what the finding is about.
bool HookTouched(const HookTrace& trace, const Finding& finding) {
  const bool of_dict = finding.code == Code::kArgumentChanged ||
                       (finding.step.starts_with("save") && finding.kind() != Kind::kLeak);
  const auto touches = [&](const HookTrace::Changes& changes) {
    const std::set<std::string>& keys = of_dict ? changes.dict : changes.held;
    // An optimizer numbers its parameters, and findings name them.
    if (finding.step.ends_with("optimizer")) return !keys.empty();
    return std::ranges::any_of(finding.keys, [&](const auto& key) { return keys.contains(key); });
  };
  // A load overwrites what the hook did to the model before it.
  return touches(trace.after) || (finding.kind() == Kind::kLeak && touches(trace.before));
}

// Whether a finding in a hook's step arose inside PyTorch's call, and not before or after it.
bool AroseInCall(const Attempt& attempt) {
  const Finding& finding = attempt.verdict.finding;
  const Evidence& evidence = attempt.sharded();
  bool any_in_call = false;
  for (const RankRecord& record : evidence.ranks) {
    const auto found = record.hooks.find(finding.step);
    if (found == record.hooks.end()) {
      // Fake ranks that did not run, and slow ones that another's failure stopped, say nothing.
      const bool stopped =
          record.ending == Ending::kRunning && evidence.end == Evidence::End::kFailed;
      if (record.steps_begun == 0 || stopped) continue;
      return false;
    }
    const HookTrace& trace = found->second;
    const bool failed_here = record.step == finding.step && record.ending != Ending::kRunning &&
                             record.ending != Ending::kFinished;
    if (trace.swallowed || (failed_here && !trace.in_call)) return false;
    if (!finding.CutsCaseShort() && HookTouched(trace, finding)) return false;
    any_in_call |= trace.in_call;
  }
  return any_in_call || !finding.CutsCaseShort();
}

bool IsOnlyTheCall(const Attempt& attempt) {
  return std::ranges::all_of(attempt.sharded().ranks, [&](const RankRecord& record) {
    const auto found = record.hooks.find(attempt.verdict.finding.step);
    if (found == record.hooks.end()) return record.steps_begun == 0;
    // A broadcast takes the first rank's dict alone.
    const HookTrace& trace = found->second;
    const bool raised_outside = record.ending == Ending::kRaised && !trace.in_call;
    return !raised_outside &&
           (trace.IsOnlyTheCall() || (trace.route.name == "broadcast" &&
                                      trace.passed.holdings().empty() && trace.after.held.empty()));
  });
}

// Whether the step that failed ran a function of the subject's.
bool RanOwnHook(const Subject& subject, const Case& test_case, const std::string& step) {
  const Property& property = FindProperty(test_case.property);
  if (step == "name_optimizer" || step == "save_optimizer") return subject.Has("save_optimizer");
  if (step.ends_with("_optimizer") || property.routes_optimizer)
    return subject.Has("save_optimizer") || subject.Has("load_optimizer");
  if (property.loads && step == "save") return subject.Has("write") || subject.Saves(kOwn);
  return test_case.route == kOwn && step != "shard";
}

// The case with PyTorch's own route in place of the subject's hook.
Case ControlOf(const Case& test_case, const std::optional<SeenRoute>& seen, bool of_optimizer) {
  Case control = test_case;
  // A plain model has no hook to resize with.
  control.saved.params = control.model.params;
  if (test_case.route != kOwn) return control;
  const bool loads = FindProperty(test_case.property).loads;
  control.route = seen ? seen->name : of_optimizer && loads ? "sharded" : "state_dict";
  if (loads && control.route == "rank0") control.route = "broadcast";
  control.strict = !seen || seen->strict;
  return control;
}

bool IsOfGivenTensors(const Attempt& attempt) {
  return attempt.failed_check && attempt.plan.checks[*attempt.failed_check].as_given;
}

// Whether the load that failed was given the plan's source, and not a file.
bool LoadedSource(const Attempt& attempt) {
  const Steps& steps = attempt.plan.stages.back().steps;
  return attempt.verdict.finding.step == "load" &&
         std::ranges::find(steps, Op::kLoad, &Step::op) != steps.end();
}

// All that decides what the control does, if the finding is that a load replaced entries.
std::optional<std::string> SettingOfReplacement(const Subject& subject, const Case& test_case,
                                                const Attempt& attempt) {
  const Finding& finding = attempt.verdict.finding;
  if (finding.code != Code::kArgumentChanged || IsOfGivenTensors(attempt)) return std::nullopt;
  if (RanOwnHook(subject, test_case, finding.step) && !IsOnlyTheCall(attempt)) return std::nullopt;
  const HookTrace* call = CallAtFault(attempt);
  const SeenRoute route =
      call != nullptr ? call->route : SeenRoute{test_case.route, test_case.strict};
  const Stacks stacks = ObserveHabits(attempt).stacks.value_or(test_case.stacks);
  Json tensors = Json::array();
  for (const Sighting& sighting : Sightings(attempt.sharded(), kShardedReport)) {
    for (const Holding& held : sighting.report->holdings())
      tensors.push_back(
          {held.key, held.role, held.shape.size(), Describe(held.layout), held.subclass});
  }
  return Dump({tensors, attempt.model->has_ties, finding.Signature(), finding.keys, finding.ranks,
               test_case.world, test_case.shard, EncodeStacks(stacks), route.name, route.strict,
               call != nullptr && call->on_meta});
}

}  // namespace

Attribution Attribute(Trial& trial, const Case& test_case, const Attempt& attempt) {
  const Finding& finding = attempt.verdict.finding;
  if (finding.step == kSingleDeviceStep || trial.subject().compiled || attempt.map != nullptr ||
      trial.subject().is_mapping || trial.subject().is_trainer())
    return {};
  // The control would only copy what the subject's own function did.
  const bool in_own_code =
      finding.step == "build" || (test_case.shard == kOwn && finding.step == "shard");
  if (in_own_code) return {Blame::kSubject};

  const Subject& subject = trial.subject();
  const Property& property = FindProperty(test_case.property);
  const bool of_optimizer = finding.step.ends_with("_optimizer") || property.routes_optimizer;
  const bool own = RanOwnHook(subject, test_case, finding.step);
  const HookTrace* call = CallAtFault(attempt);
  std::optional<SeenRoute> seen = of_optimizer ? std::nullopt : ObserveHabits(attempt).route;
  if (call != nullptr) seen = call->route;

  Case control = ControlOf(test_case, seen, of_optimizer);
  // What an own load is given comes from this route.
  if (finding.step == "save_optimizer" && !own && subject.Has("load_optimizer"))
    control.route = "full";
  TrialOptions options = {.control = true, .sought = &finding};
  if (call != nullptr && LoadedSource(attempt)) {
    options.call = call;
    kStridedValues.Choose(control, call->PassedStrided() ? "strided" : "contiguous");
  }
  if (property.control != nullptr &&
      !property.control({subject, test_case, finding, seen}, control))
    return {};
  const auto run = std::make_shared<const Attempt>(trial.Run(control, options));
  const Verdict& verdict = run->verdict;
  if (verdict.agrees()) {
    // The control only imitates a subject's own sharding, so its passing does not clear torch.
    // Nor does a passing check of something that it lacks.
    const bool lacks_it =
        attempt.failed_check && !attempt.plan.checks[*attempt.failed_check].control_has_it;
    const bool unclear = (test_case.shard == kOwn && RaisedInTorchAlone(test_case, attempt)) ||
                         (lacks_it && !own) || (call != nullptr && IsOnlyTheCall(attempt));
    return {unclear ? Blame::kUnknown : Blame::kSubject};
  }
  const bool alike = verdict.found() && verdict.finding.Signature() == finding.Signature() &&
                     verdict.finding.keys == finding.keys &&
                     IsOfGivenTensors(*run) == IsOfGivenTensors(attempt);
  return alike && (!own || (call != nullptr && AroseInCall(attempt)))
             ? Attribution{Blame::kPyTorch, run}
             : Attribution{};
}

std::optional<KnownMatch> MatchKnownBug(Trial& trial, const std::vector<KnownBug>& bugs,
                                        const Case& test_case, const Attempt& attempt, bool fixed) {
  const Features features =
      ObserveFeatures(test_case, *trial.Inventoried(test_case.model), attempt);
  std::optional<Attribution> found;
  for (const KnownBug& bug : bugs) {
    if (bug.fixed != fixed) continue;
    for (const Symptom& symptom : bug.symptoms) {
      if (!symptom.Matches(attempt.verdict.finding, features)) continue;
      if (!found) found = Attribute(trial, test_case, attempt);
      if (found->control != nullptr && symptom.Matches(found->control->verdict.finding, features))
        return KnownMatch{&bug, &symptom, found->control};
    }
  }
  return std::nullopt;
}

std::optional<KnownMatch> KnownMatcher::Match(Trial& trial, const Case& test_case,
                                              const Attempt& attempt) const {
  if (const auto setting = SettingOfReplacement(trial.subject(), test_case, attempt)) {
    const Features features =
        ObserveFeatures(test_case, *trial.Inventoried(test_case.model), attempt);
    const std::lock_guard lock(mutex_);
    const auto kept = kept_.find(*setting);
    if (kept != kept_.end() && kept->second.symptom->Matches(attempt.verdict.finding, features))
      return kept->second;
  }
  return MatchKnownBug(trial, bugs_, test_case, attempt);
}

void KnownMatcher::Keep(const Subject& subject, const Case& test_case, const Attempt& attempt,
                        const KnownMatch& match) {
  const std::lock_guard lock(mutex_);
  if (const auto setting = SettingOfReplacement(subject, test_case, attempt))
    kept_.emplace(*setting, match);
}

}  // namespace shardcheck
