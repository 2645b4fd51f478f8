#pragma once

#include "harness/report/repro/python_text.h"
#include "harness/search/result.h"

namespace shardcheck {

// The blanks of the section "trainer_script" that tell a failed case's runs.
void DescribeTrainer(const Failure& failure, Blanks& blanks);

}  // namespace shardcheck
