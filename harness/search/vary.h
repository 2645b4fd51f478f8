#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/search/domain.h"

namespace shardcheck {

// Changes one thing about a failing case at a time, and says which changes make it pass:
// "world=1,3", "tiles=2,4", "PyTorch's own loader". Each was tried; nothing is generalised.
std::vector<std::string> FindPassingVariants(const Domain& domain, const Case& test_case,
                                             const std::function<bool(const Case&)>& passes);

}  // namespace shardcheck
