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

}  // namespace

Attribution Attribute(Trial& trial, const Case& test_case, const Attempt& attempt) {
  const Finding& finding = attempt.verdict.finding;
  if (finding.step == kSingleDeviceStep || trial.subject().compiled) return {};
  // The control would only copy what the subject's own function did.
  const bool in_own_code =
      finding.step == "build" || (test_case.shard == kOwn && finding.step == "shard");
  if (in_own_code) return {Blame::kSubject};

  if (HistoryRunsForward(test_case)) return {};

  const Subject& subject = trial.subject();
  const Property& property = FindProperty(test_case.property);
  const bool of_optimizer = finding.step.ends_with("_optimizer") || property.routes_optimizer;
  // Whether the step that failed ran a function of the subject's.
  bool own = test_case.route == kOwn && finding.step != "shard";
  if (of_optimizer) own = subject.Has("save_optimizer") || subject.Has("load_optimizer");
  if (property.loads && finding.step == "save")
    own = subject.Has("write") || subject.saves == Names{std::string(kOwn)};
  const std::optional<SeenRoute> seen = of_optimizer ? std::nullopt : ObserveHabits(attempt).route;
  const bool same_route = !own || seen.has_value();

  Case control = test_case;
  // A plain model has no hook to resize with.
  control.saved.params = control.model.params;
  if (test_case.route == kOwn) {
    control.route = seen ? seen->name : of_optimizer && property.loads ? "sharded" : "state_dict";
    if (property.loads && control.route == "rank0") control.route = "broadcast";
    control.strict = !seen || seen->strict;
  }
  if (property.control != nullptr &&
      !property.control({subject, test_case, finding, seen}, control))
    return {};
  const auto run = std::make_shared<const Attempt>(trial.Run(control, {.control = true}));
  const Verdict& verdict = run->verdict;
  if (verdict.agrees()) {
    // The control only imitates a subject's own sharding, so its passing does not clear torch.
    // Nor does a passing check of something that it lacks.
    const bool lacks_it =
        attempt.failed_check && !attempt.plan.checks[*attempt.failed_check].control_has_it;
    const bool unclear =
        (test_case.shard == kOwn && RaisedInTorchAlone(test_case, attempt)) || (lacks_it && !own);
    return {unclear ? Blame::kUnknown : Blame::kSubject};
  }
  const bool alike = verdict.found() && verdict.finding.Signature() == finding.Signature() &&
                     verdict.finding.keys == finding.keys;
  return alike && same_route ? Attribution{Blame::kPyTorch, run} : Attribution{};
}

std::optional<KnownMatch> MatchKnownBug(Trial& trial, const std::vector<KnownBug>& bugs,
                                        const Case& test_case, const Attempt& attempt) {
  const Features features =
      ObserveFeatures(test_case, *trial.Inventoried(test_case.model), attempt);
  std::optional<Attribution> found;
  for (const KnownBug& bug : bugs) {
    for (const Symptom& symptom : bug.symptoms) {
      if (!symptom.Matches(attempt.verdict.finding, features)) continue;
      if (!found) found = Attribute(trial, test_case, attempt);
      if (found->control != nullptr && symptom.Matches(found->control->verdict.finding, features))
        return KnownMatch{&bug, &symptom, found->control};
    }
  }
  return std::nullopt;
}

}  // namespace shardcheck
