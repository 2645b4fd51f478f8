#include "harness/run/jobs.h"

#include <algorithm>
#include <fstream>

#include "harness/core/base/parallel.h"

namespace shardcheck {

Capacity CapacityOfThisMachine() {
  Capacity capacity = {WorkerCount()};
  std::ifstream memory("/proc/meminfo");
  for (std::string word; memory >> word && word != "MemAvailable:";) {
  }
  memory >> capacity.free_bytes;
  capacity.free_bytes *= 1024;
  // A container's limits. Where there is none, its file says "max".
  if (int64_t most = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> most)
    capacity.free_bytes = std::min(capacity.free_bytes, most);
  if (int64_t quota = 0, period = 0; std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)
    capacity.cores = static_cast<int>(std::clamp<int64_t>(quota / period, 1, capacity.cores));
  return capacity;
}

int JobsFor(const Request& request, const Backend& backend, const Subject& subject,
            const Capacity& capacity) {
  constexpr int64_t kBytesPerJob = int64_t{3} << 30;
  constexpr int kDefaultMax = 8;
  // Below this, new worlds cost more than they save.
  constexpr int kCasesMin = 20;
  // Two NCCL worlds on the same GPUs can deadlock each other.
  if (request.cluster || backend.ranks == "nccl" || subject.has_weights) return 1;
  if (request.jobs) return *request.jobs;
  const bool few = !subject.is_trainer() && request.cases.value_or(kCasesMin) < kCasesMin;
  if (backend.device == "cuda" || subject.compiled || subject.counts_memory || few) return 1;
  // A case keeps about two cores busy, but leaves them idle a fifth of its time.
  const int by_cores = std::max(capacity.cores / 2, std::min(capacity.cores, 2));
  return static_cast<int>(
      std::clamp<int64_t>(capacity.free_bytes / kBytesPerJob, 1, std::min(by_cores, kDefaultMax)));
}

}  // namespace shardcheck
