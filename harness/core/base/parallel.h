#pragma once

#include <cstdint>
#include <functional>

namespace shardcheck {

// The cores that this process may use, up to 64.
int WorkerCount();

// Runs `task(index, worker)` for each index below `count`, starting them in order. Worker 0 is the
// calling thread, and no two tasks of one worker overlap. Rethrows the exception of the lowest
// index that threw, or throws Interrupted.
void ParallelFor(int64_t count, const std::function<void(int64_t index, int worker)>& task);

}  // namespace shardcheck
