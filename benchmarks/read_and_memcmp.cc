// Usage: read_and_memcmp FILE FILE. The floor for `shardcheck diff`: reads two files of one size on
// all cores, and prints how many of their blocks differ.

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "blocks_on_cores.h"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const int first = open(argv[1], O_RDONLY);
  const int second = open(argv[2], O_RDONLY);
  const off_t size = lseek(first, 0, SEEK_END);
  if (size <= 0 || size != lseek(second, 0, SEEK_END)) return 2;
  std::atomic<int> differing = 0;
  VisitBlocksOnAllCores(size, [&](off_t at, off_t count) {
    alignas(4096) static thread_local char a[kBlockBytes], b[kBlockBytes];
    if (pread(first, a, count, at) != count || pread(second, b, count, at) != count) abort();
    if (std::memcmp(a, b, count) != 0) ++differing;
  });
  std::printf("%d\n", differing.load());
}
