// Usage: copy_and_read_back FROM TO. The floor for `shardcheck consolidate`: copies a
// file on all cores, flushes the copy to the disk, and reads it once.

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "blocks_on_cores.h"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const int from = open(argv[1], O_RDONLY);
  const int to = open(argv[2], O_RDWR | O_CREAT | O_EXCL, 0666);
  const off_t size = lseek(from, 0, SEEK_END);
  if (size <= 0 || posix_fallocate(to, 0, size) != 0) return 2;
  alignas(4096) static thread_local char block[kBlockBytes];
  VisitBlocksOnAllCores(size, [&](off_t at, off_t count) {
    if (pread(from, block, count, at) != count || pwrite(to, block, count, at) != count) abort();
  });
  if (fsync(to) != 0) return 2;
  VisitBlocksOnAllCores(size, [&](off_t at, off_t count) {
    if (pread(to, block, count, at) != count) abort();
  });
}
