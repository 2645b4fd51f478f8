// A process with all that it has started.
#pragma once

#include <sys/types.h>

#include <vector>

namespace shardcheck {

// Whether every thread of `root` and of its descendants waits for something, or has ended.
bool IsAsleep(pid_t root);

// Kills and reaps the caller's children until it has none. Orphans must come to the caller.
void EndDescendants();

}  // namespace shardcheck
