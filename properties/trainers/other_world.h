#pragma once

#include "properties/trainers/runs.h"

namespace shardcheck {

// Resumes on `world` ranks from the folder, which the case's world saved after step `stop`. The
// modules and optimizers must then hold exactly what was saved, and after one more step nearly what
// the straight run holds.
Verdict JudgeOtherWorld(TrainerRuns& runs, int world, int stop);

}  // namespace shardcheck
