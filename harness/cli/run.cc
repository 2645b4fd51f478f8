#include <algorithm>
#include <limits>

#include "harness/cli/commands.h"
#include "harness/cli/session.h"

namespace shardcheck {
namespace {

// `share` is the part of --time that is this job's.
SearchBudget BudgetFor(const Options& options, Seconds share) {
  constexpr Seconds kShrinkMin{10};
  SearchBudget budget;
  if (options.time_seconds) {
    budget.cases = std::numeric_limits<int>::max();
    budget.duration = share;
    budget.shrink.duration_max = std::clamp(share, kShrinkMin, budget.shrink.duration_max);
  }
  budget.cases = options.cases.value_or(budget.cases);
  return budget;
}

// Checks a file's subjects. Returns how long that took.
Seconds RunTarget(Session& session, const Target& target,
                  const std::vector<const Property*>& properties, Seconds time) {
  const OpenTarget open = session.Open(target);
  const Clock::time_point start = Clock::now();
  int jobs_left = 0;
  for (const Subject& subject : open.subjects) {
    for (const Property* property : properties) jobs_left += property->AppliesTo(subject) ? 1 : 0;
  }
  if (jobs_left == 0) {
    std::string needs = "resize needs a subject with a changing(...) parameter or dtype";
    if (IsCompiled(target.file)) needs += ", names and save need one with a save";
    session.terminal().Print(
        RenderLines({{"not run", needs + ", and " + target.file.string() + " gave none"}}));
  }
  for (const Subject& subject : open.subjects) {
    Trial trial(*open.pool, subject, session.tolerances());
    for (const Property* property : properties) {
      if (!property->AppliesTo(subject)) continue;
      const SearchBudget budget = BudgetFor(session.options(), (time - Since(start)) / jobs_left--);
      const Domain domain(subject, *property, session.worlds());
      const auto explore = [&](Search& search) {
        ReplaySavedFailures(session, domain, search);
        search.Explore(domain, SeedFor(session.options(), subject, *property), budget);
      };
      if (!session.Check(subject, trial, property->name, explore)) break;
    }
  }
  return Since(start);
}

}  // namespace

void RunSubjects(const Options& options, Terminal& terminal, RunResult& run) {
  const std::vector<const Property*> properties = ParseProperties(options.properties);
  const std::vector<Target> targets = ParseTargets(options.targets);
  Session session(options, terminal, run);
  Seconds time_left(options.time_seconds.value_or(0));
  for (size_t i = 0; i < targets.size(); ++i) {
    time_left -= RunTarget(session, targets[i], properties, time_left / (targets.size() - i));
  }
  session.Finish();
}

}  // namespace shardcheck
