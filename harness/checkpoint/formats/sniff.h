#pragma once

#include <cstdint>

#include "harness/checkpoint/formats/file.h"

namespace shardcheck {

enum class Container : uint8_t {
  kEmpty,
  kLfsPointer,
  kSafetensors,
  kZip,
  kLegacyTorch,
  kPickle,
  kJson,
  kGguf,
  kNpy,
  kUnknown,
};

// What the first bytes announce.
Container Sniff(const FileRange& range);

// What a file that is no checkpoint starts as, such as "a web page". Empty if that is not known.
std::string_view NameForeignStart(const FileRange& range);

// Opens a file that a checkpoint needs. Throws BadFile if it is missing, empty or only a pointer.
FileRange OpenPart(const fs::path& path);

}  // namespace shardcheck
