#include <algorithm>
#include <limits>

#include "harness/run/commands.h"
#include "harness/run/jobs.h"
#include "harness/run/session.h"
#include "harness/search/draw.h"

namespace shardcheck {
namespace {

// What a target that is only named gets for its cases, since nobody chose sizes that are quick.
constexpr Seconds kNamedTargetTime{28};

// `share` is the part of the target's time that is this job's.
SearchBudget BudgetFor(const Session& session, const Target& target, const Subject& subject,
                       const Property& property, Seconds share) {
  constexpr int kRealCasesPerWorld = 2;
  const Request& request = session.request();
  constexpr Seconds kShrinkMin{10};
  // A model on fake ranks may be of any size, so its cases may take any time.
  constexpr Seconds kFakeDefault{5};
  SearchBudget budget;
  if (request.time_seconds) {
    budget.cases = std::numeric_limits<int>::max();
    budget.duration = share;
    budget.shrink.duration_max = std::clamp(share, kShrinkMin, budget.shrink.duration_max);
  } else if (property.cases != nullptr) {
    budget.cases = property.cases(subject);
  } else if (subject.has_weights && request.ranks != "fake") {
    budget.cases = kRealCasesPerWorld * static_cast<int>(session.worlds().size());
  } else if (target.named && !request.cases) {
    budget.duration = share;
    budget.shrink.duration_max = kShrinkMin;
  } else if (request.ranks == "fake" && !request.cases) {
    budget.duration = kFakeDefault;
  }
  budget.cases = request.cases.value_or(budget.cases);
  if (request.no_shrink) budget.shrink.runs_max = 0;
  return budget;
}

// Whether any of the first few models that the domain draws has something for its property.
bool HasSomethingToCheck(Trial& trial, const Domain& domain) {
  constexpr uint64_t kModelsTried = 6;
  for (uint64_t seed = 0; domain.property().suits != nullptr && seed < kModelsTried; ++seed) {
    const auto model = trial.Inventoried(DrawCase(domain, seed).model);
    if (model != nullptr && domain.property().suits(*model)) return true;
  }
  return domain.property().suits == nullptr;
}

// A property of the subject that has failed, and that `property` would only fail after.
std::optional<std::string> FailedFoundation(const Job& job, const Subject& subject,
                                            const Property& property) {
  for (const PropertyResult& result : job.results) {
    // Nothing builds on a mapping's way back.
    const auto matters = [&](const Failure& failure) {
      return !subject.is_mapping || failure.finding().step != "save";
    };
    const bool failed =
        std::ranges::any_of(result.failures, matters) || !result.inconclusive.empty();
    if (failed && result.subject == subject.name && result.file == subject.file &&
        Contains(property.builds_on, result.property)) {
      return result.property;
    }
  }
  return std::nullopt;
}

// Whether a property that the user did not name is checked.
bool RunsByDefault(Session& session, const Domain& domain) {
  const Property& property = domain.property();
  if (session.request().ranks == "fake" && !property.basic) return false;
  if (domain.subject().has_weights && !domain.subject().properties &&
      session.request().ranks != "fake" && !property.with_real_weights) {
    if (property.suits == nullptr) {
      session.job().report.skipped.push_back(
          fmt::format("{} of {}: with real weights, it runs only if --property names it",
                      property.name, domain.subject().name));
      session.terminal().Print(RenderLines({{"not run", session.job().report.skipped.back()}}));
    }
    return false;
  }
  if (const auto failed = FailedFoundation(session.job(), domain.subject(), property)) {
    const std::string reason = fmt::format("{} of {}: it builds on {}, which did not pass",
                                           property.name, domain.subject().name, *failed);
    session.job().report.skipped.push_back(reason);
    session.terminal().Print(RenderLines({{"not run", reason}}));
    return false;
  }
  return true;
}

// The domain of the few cases that a subject's own save gets on many ranks, if it gets any.
std::optional<Domain> CrowdedDomain(const Session& session, const Domain& domain) {
  const Subject& subject = domain.subject();
  const auto saves_own = domain.property().saves_own;
  const bool has_cheap_ranks = session.backend().device == "cpu" &&
                               session.backend().ranks != "fake" && !session.request().cluster;
  if (!session.request().worlds.empty() || !has_cheap_ranks || subject.compiled ||
      subject.has_weights || saves_own == nullptr || !saves_own(subject))
    return std::nullopt;
  return domain.Crowded();
}

// Whether the subject's `properties` name it. Fake ranks are reported once for all that they skip.
bool Lists(const Session& session, const Subject& subject, const Property& property) {
  return Contains(subject.properties.value_or(Names()), property.name) &&
         (property.basic || session.request().ranks != "fake");
}

std::string NeedsOf(const Property& property) {
  return property.needs.empty() ? "a subject that lists it" : property.needs;
}

void AddUnmet(Job& job, const Property& property, const std::string& whose) {
  job.unmet.push_back(fmt::format("{}{} was asked for and compared no case: it needs {}",
                                  property.name, whose, NeedsOf(property)));
}

bool MayCompile(const Session& session, const Subject& subject, const Property& property) {
  return property.AppliesTo(subject) &&
         Contains(Domain(subject, property, session.worlds(), false).wrappers(), "compile");
}

// Ranks and trials for the cases of a subject that run side by side.
class Lanes {
 public:
  // The pools last from one subject to the next.
  void Assign(Session& session, const Pool& first, const Subject& subject) {
    trials_.clear();
    const int jobs = JobsFor(session.request(), session.backend(), subject, capacity_);
    for (size_t lane = 0; jobs > 1 && std::cmp_less(lane, jobs); ++lane) {
      if (lane == pools_.size()) pools_.push_back(first.Sibling(session.request().timeout()));
      trials_.emplace_back(*pools_[lane], subject, session.tolerances());
    }
  }

  std::vector<Trial*> trials() {
    std::vector<Trial*> all;
    for (Trial& trial : trials_) all.push_back(&trial);
    return all;
  }

 private:
  Capacity capacity_ = CapacityOfThisMachine();
  std::vector<std::unique_ptr<Pool>> pools_;
  std::deque<Trial> trials_;
};

// Checks a file's subjects. Returns how long that took.
Seconds RunTarget(Session& session, const Target& target,
                  const std::vector<const Property*>& properties, const SavedFailures& saved,
                  Seconds time) {
  const OpenTarget open = session.Open(target);
  const Clock::time_point start = Clock::now();
  const bool asked = !session.request().properties.empty();
  int jobs_left = 0;
  bool may_compile = false;
  for (const Subject& subject : open.subjects) {
    for (const Property* property : properties) {
      jobs_left += property->AppliesTo(subject) ? 1 : 0;
      may_compile |= MayCompile(session, subject, *property);
    }
  }
  if (may_compile) open.pool->ExpectCompiler();
  for (const Property* property : jobs_left == 0 ? properties : std::vector<const Property*>()) {
    session.terminal().Print(
        RenderLines({{"not run", fmt::format("{} needs {}, and {} gave none", property->name,
                                             NeedsOf(*property), target.file.string())}}));
  }
  Lanes lanes;
  for (const Subject& subject : open.subjects) {
    Trial trial(*open.pool, subject, session.tolerances());
    lanes.Assign(session, *open.pool, subject);
    for (const Property* property : properties) {
      const bool listed = Lists(session, subject, *property);
      if (!property->AppliesTo(subject)) {
        if (listed) AddUnmet(session.job(), *property, " of " + subject.name);
        continue;
      }
      SearchBudget budget =
          BudgetFor(session, target, subject, *property, (time - Since(start)) / jobs_left--);
      // Cases that have only seconds would spend them on starting the lanes' worlds.
      if (!target.named || session.request().jobs) budget.lanes = lanes.trials();
      const Domain domain(subject, *property, session.worlds(), asked);
      if (!asked && !RunsByDefault(session, domain)) continue;
      const bool suits = HasSomethingToCheck(trial, domain);
      if (!asked && !listed && !suits) continue;
      const std::optional<Domain> crowded = CrowdedDomain(session, domain);
      const auto explore = [&](Search& search) {
        session.job().results.back().asked =
            listed || subject.is_mapping || subject.is_trainer() ||
            (property->saving != nullptr && !subject.writes.empty()) || (asked && suits);
        ReplaySavedFailures(saved, session, crowded ? *crowded : domain, search);
        search.Explore(domain, SeedFor(session.request(), subject, *property), budget, nullptr,
                       crowded ? &*crowded : nullptr);
      };
      if (!session.Check(subject, trial, property->name, explore)) break;
    }
  }
  return Since(start);
}

}  // namespace

void RunSubjects(const Request& request, Terminal& terminal, Job& job) {
  const std::vector<const Property*> properties = PropertiesOf(request);
  const std::vector<Target> targets = TargetsOf(request);
  Session session(request, terminal, job);
  const SavedFailures saved = ReadSavedFailures(request);
  Seconds time_left(request.time_seconds.value_or(0));
  for (size_t i = 0; i < targets.size(); ++i) {
    const Seconds time = request.time_seconds ? time_left / (targets.size() - i) : kNamedTargetTime;
    time_left -= RunTarget(session, targets[i], properties, saved, time);
  }
  for (const Property* property : request.properties) {
    const auto met = [&](const PropertyResult& result) {
      // A result that was asked for answers for itself, and a broken subject for all that follow.
      return !result.broken.empty() ||
             (result.property == property->name && (result.asked || result.tally.compared > 0));
    };
    const auto left = [&](const auto& check) { return check.second == property->name; };
    if (std::ranges::none_of(job.results, met) &&
        std::ranges::none_of(job.left_to_other_shards, left))
      AddUnmet(job, *property, "");
  }
  session.Finish();
}

}  // namespace shardcheck
