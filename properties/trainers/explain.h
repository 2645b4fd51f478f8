#pragma once

#include "properties/trainers/runs.h"

namespace shardcheck {

// Finds the state in which a run differs from the straight one once it has made `step` steps and
// has saved or loaded, and the least of it that mends the run when it is put back.
//
// The run is `legs`, of which the last departed. Fills in `ordeal`'s state.
void ExplainDeparture(TrainerRuns& runs, std::vector<Leg> legs, int step, Ordeal& ordeal);

}  // namespace shardcheck
