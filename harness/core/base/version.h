#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace shardcheck {

// A package's version, as far as it says how old the code is.
struct PackageVersion {
  // In order of age, among builds with the same numbers. A source build may be of any age.
  enum class Stage : uint8_t { kSource, kNightly, kCandidate, kRelease };

  // Without zeros at the end.
  std::vector<int64_t> numbers;
  Stage stage = Stage::kRelease;
  // A nightly's date, or a candidate's number.
  int64_t serial = 0;

  bool IsDate() const { return !numbers.empty() && numbers.front() >= 2000; }
};

// Reads "2.4.1", "2.4.0+cu121", "2.3.0.post101", "2.4.0.dev20240606", "2.4.0rc1",
// "2.4.0a0+git1234abc" and "2024.5.20". Nothing for anything else.
std::optional<PackageVersion> ParseVersion(std::string_view text);

// Unordered where the numbers do not tell: a source build beside any build with its numbers, and a
// date beside a release. PEP 440 would rank a source build above every nightly, whatever its age.
std::partial_ordering CompareAge(const PackageVersion& a, const PackageVersion& b);

}  // namespace shardcheck
