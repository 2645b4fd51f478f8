#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/judge/verdict.h"
#include "harness/protocol/evidence.h"

namespace shardcheck {

// What one rank reported.
struct Sighting {
  int rank;
  const Report* report;
  // The same rank's model just after sharding, if `report` is of that model too. Otherwise null.
  const Report* before = nullptr;
};

// The report called `name` of each rank that made one, with the one called `before_name`.
std::vector<Sighting> Sightings(const Evidence& evidence, const std::string& name,
                                const std::string& before_name = "");

// Compares each rank's keys with `expected`'s, as they are spelled. A key that a rank's model
// already had or lacked `before` is the sharding's business, and not counted; nor is one that
// starts with a prefix in the report's fact "excused". `what` names the
// dict in the explanation. The caller sets the finding's step.
std::optional<Finding> CompareKeys(const Report& expected, const std::vector<Sighting>& sightings,
                                   const std::string& what);

// Compares which keys are tied. The caller sets the step unless the tie was wrong `before`.
std::optional<Finding> CompareTies(const Report& expected, const std::vector<Sighting>& sightings);

}  // namespace shardcheck
