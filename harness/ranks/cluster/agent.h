#pragma once

#include <string>
#include <vector>

#include "harness/ranks/cluster/launch.h"

namespace shardcheck {

// Lends this machine's ranks to the first machine's driver, until that is done. They import only
// `files`, whatever the driver asks, and what it sends them is data. Throws Unavailable.
void ServeCluster(const Launch& launch, const std::string& python,
                  const std::vector<fs::path>& files);

}  // namespace shardcheck
