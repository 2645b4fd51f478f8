#pragma once

#include <cstdint>

#include "harness/formats/file.h"

namespace shardcheck {

enum class Container : uint8_t {
  kEmpty,
  kLfsPointer,
  kSafetensors,
  kZip,
  kLegacyTorch,
  kPickle,
  kJson,
  kUnknown,
};

// What the first bytes announce.
Container Sniff(const FileRange& range);

// Opens a file that a checkpoint needs. Throws BadFile if it is missing, empty or only a pointer.
FileRange OpenPart(const fs::path& path);

}  // namespace shardcheck
