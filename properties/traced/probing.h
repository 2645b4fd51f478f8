// Runs the tracer's passes on ranks.
#pragma once

#include "harness/trace/tracer.h"
#include "properties/plan/attempt.h"

namespace shardcheck {

// Several states as one source, each under the prefix of its position.
State JoinPasses(const std::vector<State>& states);
// Makes that state the source of the next steps. Keys that it lacks are the first state's.
Step PassStep(size_t pass);
std::string PassReport(size_t pass);
// The report `name` of each rank. Requires that all made it.
RankReports ReportsOf(const Evidence& evidence, const std::string& name);

// How a destination is made and filled.
struct Probing {
  int world = 1;
  Steps prelude;
  // For each pass. The last step reports the destination, and gets its name here.
  Steps each;
  // These are done once: after the first pass, and after the last digit's.
  Steps after_first;
  Steps after_last;
  Depth depth = Depth::kFunctions;
};

struct Probed {
  // An attempt that has this request as its plan and evidence, and the map if there is one.
  Attempt ToAttempt(Traced traced) const;

  std::shared_ptr<const TraceMap> map;
  // Why there is none.
  NoMap failure;
  // The request that failed, or else the first.
  Stage stage;
  State source;
  Evidence evidence;
  // Whether it failed in a pass after the first, and so for the sake of coded values.
  bool failed_late = false;
};

Probed TraceOnRanks(const Lab& lab, const Report& state, uint64_t seed, const Probing& probing,
                    bool fresh = false);

// The verdict for a trace that gave no map.
Verdict JudgeNoMap(const Probed& probed);

// Whether the tensor `key` is partly padding where one parameter of the case is a little different.
bool IsPaddedNearby(const Lab& lab, const Case& test_case, const std::string& key,
                    const std::function<Probing(const Case&, const Inventory&)>& probing_of);

}  // namespace shardcheck
