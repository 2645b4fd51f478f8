#pragma once

#include <map>
#include <string_view>

#include "harness/core/base/files.h"

namespace shardcheck {

// The files built into the binary, by their path in the source tree. With them, one binary checks
// an interpreter that has nothing of ours installed.
const std::map<std::string_view, std::string_view>& EmbeddedFiles();

// This release's number.
std::string_view Version();

// The subject that the hunt checks.
inline constexpr const char* kGeneratedModels = "suites/generated_models.py";

inline bool HoldsGeneratedModels(const fs::path& file) {
  const std::string_view models = EmbeddedFiles().at(kGeneratedModels);
  return ReadTail(file, models.size() + 1) == models;
}

}  // namespace shardcheck
