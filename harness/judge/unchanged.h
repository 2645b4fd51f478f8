#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/judge/keys.h"

namespace shardcheck {

// How the entry `key` differs between a sighting's two reports, if it does. Values count if
// `exact`.
std::optional<Changed> FindChange(const Sighting& sighting, const std::string& key,
                                  bool exact = true);

// Holds each rank's report, bit for bit, to the one that it made `before`. `what` names the thing
// in the explanation. The values of `inexact` keys are not compared. The caller sets the step, and
// the code if nothing was restored in between.
std::optional<Finding> CompareWithEarlier(const std::vector<Sighting>& sightings,
                                          const std::string& what,
                                          const std::set<std::string>& inexact = {});

}  // namespace shardcheck
