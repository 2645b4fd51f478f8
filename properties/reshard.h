#pragma once

#include "harness/protocol/case.h"

namespace shardcheck {

// The world and the stacks that a reshard case saves from. For any other case, its own.
Case SavingCase(const Case& test_case);

}  // namespace shardcheck
