#include "tests/checkpoints/fuzz/bundle.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  shardcheck::ReadBundle({data, size});
  return 0;
}
