#include "properties/traced/conserve.h"

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/judge/endings.h"
#include "harness/judge/maps/changes.h"
#include "harness/judge/maps/conservation.h"
#include "harness/judge/maps/declared.h"
#include "harness/judge/maps/regularity.h"
#include "harness/judge/maps/scales.h"
#include "harness/judge/maps/way_back.h"
#include "harness/judge/wording.h"
#include "harness/trace/key_names.h"
#include "properties/plan/steps.h"
#include "properties/traced/destination.h"
#include "properties/traced/outputs.h"

namespace shardcheck {
namespace {

constexpr const char* kReloadedReport = "reloaded";
constexpr const char* kDeclaredReport = "declared";

// The first pass again, with its keys reversed or shuffled.
Step ReorderedPassStep(const Case& test_case) {
  Step step = PassStep(0);
  step.arguments["order"] = test_case.data_seed % 2 == 0 ? -1 : int64_t{test_case.data_seed};
  return step;
}

std::set<std::string> IdleGlobs(const Subject& subject, const Inventory& source,
                                const TraceMap& map) {
  std::set<std::string> idle;
  for (const std::string& glob : subject.drops) {
    const auto matches = [&](const Holding& entry) { return MatchesAny({glob}, entry.key); };
    if (std::ranges::none_of(source.state.holdings(), matches))
      idle.insert(fmt::format("'{}' in drops matches no key of the checkpoint", glob));
  }
  for (const std::string& glob : subject.keeps) {
    const auto matches = [&](const MappedTensor& one) { return MatchesAny({glob}, one.held.key); };
    if (std::ranges::none_of(map.tensors, matches))
      idle.insert(fmt::format("'{}' in keeps matches no key of the destination", glob));
  }
  return idle;
}

class ConservationCheck {
 public:
  ConservationCheck(const Lab& lab, const Case& test_case)
      : lab_(lab),
        case_(test_case),
        source_(lab.admit(test_case)),
        probing_(ProbingOfMapping(lab.subject, test_case, *source_)) {}

  Attempt Run() {
    Probing probing = probing_;
    if (lab_.recorded == nullptr) {
      if (lab_.subject.Has("declares"))
        probing.after_first.push_back(ReportStep(Op::kDeclaredParts, kDeclaredReport));
      if (lab_.subject.Saves(kOwn))
        probing.after_first.push_back(ReportStep(Op::kSaveDestination, kSavedReport));
      probing.after_last = {ReorderedPassStep(case_), LoadDestinationStep(1, true),
                            ObserveDestinationStep(kReloadedReport)};
    }
    probed_ = TraceOnRanks(lab_, source_->state, case_.data_seed, probing, lab_.fresh);
    Attempt attempt = probed_.ToAttempt(Traced::kMapping);
    attempt.model = source_;
    if (probed_.map == nullptr) {
      attempt.verdict = JudgeNoMap(probed_);
    } else if (lab_.recorded != nullptr) {
      if (auto change = CompareMaps(*lab_.recorded, map())) attempt.verdict = Verdict::Of(*change);
    } else {
      attempt.verdict = Judge();
      attempt.verdict.idle_globs = IdleGlobs(lab_.subject, *source_, map());
    }
    return attempt;
  }

 private:
  const TraceMap& map() const { return *probed_.map; }

  Verdict Judge() {
    // A load that is no fixed map would seem to be at fault in any of the other ways.
    Verdict reload = JudgeReload();
    if (!reload.compared()) return reload;
    std::set<std::string> notes;
    const std::vector<std::function<Verdict()>> judges = {
        [&] { return JudgeConservation(map(), MakeAllowances()); },
        [&] { return JudgeDeclarations(); },
        [&] {
          const std::optional<Finding> finding = FindIrregularity(map());
          return UnlessOutputsAgree(finding ? Verdict::Of(*finding) : Verdict());
        },
        [&] { return UnlessOutputsAgree(JudgeScales(map())); },
        [&] { return reload; },
        [&] { return JudgeSave(); }};
    Verdict verdict;
    for (size_t i = 0; i < judges.size() && verdict.agrees(); ++i) {
      verdict = judges[i]();
      notes.merge(verdict.notes);
    }
    verdict.notes = std::move(notes);
    return verdict;
  }

  Allowances MakeAllowances() const {
    const auto is_padded = [this](const std::string& key) {
      const auto probing_of = [this](const Case& nearby, const Inventory& source) {
        return ProbingOfMapping(lab_.subject, nearby, source);
      };
      Names sources;
      for (const MappedTensor& tensor : map().tensors) {
        if (tensor.held.key != key) continue;
        for (const auto& entry : tensor.Sources())
          sources.push_back(map().sources[entry.first].key);
      }
      return IsPaddedNearby(lab_, case_, key, probing_of) ||
             OutputsVouchFor(lab_, case_, sources, true);
    };
    const auto was_replaced = [](const RankRecord& record) {
      return record.reports.at(PassReport(0)).facts().value("replaced", false);
    };
    return {lab_.subject.drops, lab_.subject.keeps, lab_.rules,
            std::ranges::any_of(probed_.evidence.ranks, was_replaced), is_padded};
  }

  // An unusual map that computes the right thing is only noted.
  Verdict UnlessOutputsAgree(Verdict verdict) const {
    if (!verdict.found()) return verdict;
    Names sources;
    for (const Landing& landing : std::get<MapFault>(verdict.finding.details.front()).landings)
      sources.push_back(landing.source.key);
    if (!OutputsVouchFor(lab_, case_, sources, false)) return verdict;
    return {.notes = {fmt::format("the map of {} is unusual ({}), but the outputs agree",
                                  QuotedFew(PatternsOf(verdict.finding.keys)),
                                  Name(verdict.finding.code))}};
  }

  // A second load also differs from the first in its keys' order and in its random numbers.
  Verdict JudgeReload() const {
    const RankReports first = ReportsOf(probed_.evidence, PassReport(0));
    const auto stale = CompareLoads(map(), first, ReportsOf(probed_.evidence, kReloadedReport),
                                    Code::kStaleAfterReload);
    if (!stale) return {};
    Stage stage = {kRanksStage, case_.world, probing_.prelude};
    constexpr size_t kControls = 3;
    for (size_t control = 0; control < kControls; ++control) {
      const bool reorders = control + 1 == kControls;
      stage.steps.push_back(reorders ? ReorderedPassStep(case_) : PassStep(0));
      Append(stage.steps, probing_.each);
      stage.steps.rbegin()[1] = LoadDestinationStep(reorders ? 0 : 1 + static_cast<int>(control));
      stage.steps.back().arguments["name"] = PassReport(control);
    }
    const Evidence evidence = lab_.Perform(stage, probed_.source);
    for (size_t control = 0; control < kControls && evidence.end == Evidence::End::kFinished;
         ++control) {
      const auto change = CompareLoads(map(), first, ReportsOf(evidence, PassReport(control)),
                                       Code::kDependsOnKeyOrder);
      if (change && control + 1 == kControls) return Verdict::Of(*change);
      if (change) {
        return Verdict::Of(Verdict::Outcome::kMisdeclared,
                           NotFixed(change->ranks.front(), change->keys.front()).problem);
      }
    }
    return Verdict::Of(*stale);
  }

  Verdict JudgeDeclarations() const {
    if (!lab_.subject.Has("declares")) return {};
    std::vector<std::vector<DeclaredPart>> parts;
    for (const Report& report : ReportsOf(probed_.evidence, kDeclaredReport))
      parts.push_back(DecodeDeclaredParts(report));
    return JudgeDeclaredParts(map(), parts);
  }

  Verdict JudgeSave() const {
    const Report* saved = probed_.evidence.ranks.front().Find(kSavedReport);
    if (saved == nullptr) return {};
    State sent;
    const std::string prefix = "0/";
    for (const NamedTensor& entry : probed_.source) {
      if (entry.key.starts_with(prefix))
        sent.push_back({entry.key.substr(prefix.size()), entry.tensor, ""});
    }
    return JudgeWayBack(map(), sent, saved->Without(source_->ObjectKeys()), lab_.subject.drops,
                        lab_.rules);
  }

  const Lab& lab_;
  const Case& case_;
  std::shared_ptr<const Inventory> source_;
  Probing probing_;
  Probed probed_;
};

}  // namespace

Attempt CheckConservation(const Lab& lab, const Case& test_case) {
  Attempt attempt = ConservationCheck(lab, test_case).Run();
  if (attempt.verdict.agrees() && lab.recorded == nullptr) {
    attempt.verdict.notes.insert(
        lab.subject.Has("outputs")
            ? "conserved: nothing is lost or left unwritten; what it computes is for output to "
              "check"
            : "conserved, which is less than correct: without outputs=, a transposed square "
              "matrix,\n"
              "swapped halves, a missing permutation or another rank's head cannot be seen");
  }
  return attempt;
}

}  // namespace shardcheck
