#pragma once

#include <cstddef>
#include <cstdint>

namespace shardcheck {

// What a checkpoint may hold. docs/reference/checkpoint-formats.md lists the same figures.

// The safetensors format's own limit, which also bounds an index.
inline constexpr int64_t kHeaderBytesMax = 100'000'000;
inline constexpr int64_t kPickleBytesMax = int64_t{2} << 30;
inline constexpr int kNestingMax = 128;
inline constexpr int64_t kKeysMax = 4'000'000;
inline constexpr size_t kKeyBytesMax = 4096;
// torch's own limit.
inline constexpr size_t kDimensionsMax = 64;
inline constexpr int64_t kTensorBytesMax = int64_t{1} << 40;
inline constexpr int64_t kRanksMax = int64_t{1} << 20;
// How far below a subfolder its weights are looked for.
inline constexpr int kFolderDepthMax = 4;

}  // namespace shardcheck
