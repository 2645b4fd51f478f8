#include "shardcheck/state.h"

#include <stdexcept>

#include "harness/checkpoint/formats/safetensors.h"
#include "harness/core/base/files.h"
#include "harness/libtorch/reference/convert.h"

namespace shardcheck {

StateDict ReadSafetensors(const std::filesystem::path& path) {
  const std::string bytes = ReadFile(path);
  try {
    return ToTorch(DecodeSafetensors(bytes));
  } catch (const std::exception& error) {
    throw std::runtime_error(path.string() + " is not a usable safetensors file: " + error.what());
  }
}

}  // namespace shardcheck
