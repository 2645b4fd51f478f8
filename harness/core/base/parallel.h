#pragma once

#include <cstdint>
#include <functional>

namespace shardcheck {

// The cores that this process may use, up to 64.
int WorkerCount();

// Has this thread, and all that it starts, take a core from nobody when it wakes, and keep one for
// longer. Its share of the processor stays the same, and so does a policy that the user chose.
void RunAsBatch();

// Runs `task(index, worker)` for each index below `count`, starting them in order. Worker 0 is the
// calling thread, and no two tasks of one worker overlap. Rethrows the exception of the lowest
// index that threw, or throws Interrupted.
void ParallelFor(int64_t count, const std::function<void(int64_t index, int worker)>& task);

}  // namespace shardcheck
