// Usage: read_and_memcmp FILE FILE. The floor for `shardcheck diff`: reads two files of one size on
// all cores, and prints how many of their blocks differ.

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

int main(int argc, char** argv) {
  constexpr off_t kBlockBytes = 256 << 10;
  constexpr off_t kTaskBytes = 16 * kBlockBytes;
  if (argc != 3) return 2;
  const int first = open(argv[1], O_RDONLY);
  const int second = open(argv[2], O_RDONLY);
  const off_t size = lseek(first, 0, SEEK_END);
  if (size <= 0 || size != lseek(second, 0, SEEK_END)) return 2;
  std::atomic<off_t> next = 0;
  std::atomic<int> differing = 0;
  const auto work = [&] {
    alignas(4096) static thread_local char a[kBlockBytes], b[kBlockBytes];
    for (off_t task = next.fetch_add(kTaskBytes); task < size; task = next.fetch_add(kTaskBytes)) {
      for (off_t at = task; at < std::min(size, task + kTaskBytes); at += kBlockBytes) {
        const off_t count = std::min(kBlockBytes, size - at);
        if (pread(first, a, count, at) != count || pread(second, b, count, at) != count) abort();
        if (std::memcmp(a, b, count) != 0) ++differing;
      }
    }
  };
  cpu_set_t cores;
  sched_getaffinity(0, sizeof(cores), &cores);
  std::vector<std::thread> threads(CPU_COUNT(&cores));
  for (std::thread& thread : threads) thread = std::thread(work);
  for (std::thread& thread : threads) thread.join();
  std::printf("%d\n", differing.load());
}
