#pragma once

#include <sched.h>
#include <sys/types.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

inline constexpr off_t kBlockBytes = 256 << 10;

// Calls `visit(offset, count)` for each block of `size` bytes, on all cores.
template <typename Visit>
void VisitBlocksOnAllCores(off_t size, Visit visit) {
  constexpr off_t kTaskBytes = 16 * kBlockBytes;
  std::atomic<off_t> next = 0;
  const auto work = [&] {
    for (off_t task = next.fetch_add(kTaskBytes); task < size; task = next.fetch_add(kTaskBytes)) {
      for (off_t at = task; at < std::min(size, task + kTaskBytes); at += kBlockBytes) {
        visit(at, std::min(kBlockBytes, size - at));
      }
    }
  };
  cpu_set_t cores;
  sched_getaffinity(0, sizeof(cores), &cores);
  std::vector<std::thread> threads(CPU_COUNT(&cores));
  for (std::thread& thread : threads) thread = std::thread(work);
  for (std::thread& thread : threads) thread.join();
}
