#pragma once

#include <map>
#include <string_view>

namespace shardcheck {

// The files built into the binary, by their path in the source tree. With them, one binary checks
// an interpreter that has nothing of ours installed.
const std::map<std::string_view, std::string_view>& EmbeddedFiles();

// This release's number.
std::string_view Version();

// The subject that the hunt checks.
inline constexpr const char* kGeneratedModels = "suites/generated_models.py";

}  // namespace shardcheck
