#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace shardcheck::internal {

// Empty if the variable is not set.
std::string EnvironmentText(const char* name);

// Throws std::invalid_argument, naming the variable, unless `text` is a number from `low` to
// `high`.
int64_t ParseNumber(const char* name, const std::string& text, int64_t low, int64_t high);

// Nothing if the variable is empty or not set. Throws as ParseNumber does.
std::optional<int64_t> EnvironmentNumber(const char* name, int64_t low, int64_t high);

inline constexpr int kWorldMax = 1 << 16;

}  // namespace shardcheck::internal
