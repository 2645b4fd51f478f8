#include "harness/core/base/parallel.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "harness/core/base/interrupt.h"

namespace shardcheck {

int WorkerCount() {
  static const int count = [] {
    constexpr int kWorkersMax = 64;
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return kWorkersMax;
    return std::clamp(CPU_COUNT(&cores), 1, kWorkersMax);
  }();
  return count;
}

void RunAsBatch() {
  // The kernel's sched_attr, which only the newest C libraries declare.
  struct Attributes {
    uint32_t size = sizeof(Attributes);
    uint32_t policy = SCHED_BATCH;
    uint64_t flags = 0;
    int32_t nice = getpriority(PRIO_PROCESS, 0);
    uint32_t priority = 0;
    // Longer than a rank works between two collectives. Linux heeds it from 6.12.
    uint64_t slice_nanoseconds = 15'000'000;
    uint64_t deadline = 0;
    uint64_t period = 0;
  };
  const Attributes attributes;
  if (sched_getscheduler(0) == SCHED_OTHER) syscall(SYS_sched_setattr, 0, &attributes, 0);
}

void ParallelFor(int64_t count, const std::function<void(int64_t index, int worker)>& task) {
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  int64_t failed_index = count;
  const auto work = [&](int worker) {
    for (int64_t index = next++; index < count; index = next++) {
      try {
        ThrowIfInterrupted();
        task(index, worker);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        if (index < failed_index) failure = std::current_exception();
        failed_index = std::min(failed_index, index);
      }
    }
  };
  std::vector<std::thread> threads;
  for (int worker = 1; worker < std::min<int64_t>(WorkerCount(), count); ++worker) {
    try {
      threads.emplace_back(work, worker);
    } catch (const std::system_error&) {
      break;  // The threads that did start share the work.
    }
  }
  work(0);
  for (std::thread& thread : threads) thread.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace shardcheck
