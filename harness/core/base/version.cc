#include "harness/core/base/version.h"

#include <charconv>

namespace shardcheck {
namespace {

// Takes `prefix` and a number from the start of `text`, or leaves it as it is.
std::optional<int64_t> TakeNumber(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return std::nullopt;
  uint32_t number = 0;
  const auto [end, error] =
      std::from_chars(text.data() + prefix.size(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return number;
}

}  // namespace

std::optional<PackageVersion> ParseVersion(std::string_view text) {
  using enum PackageVersion::Stage;
  const size_t plus = text.find('+');
  const bool names_commit = plus != std::string_view::npos && text.substr(plus).starts_with("+git");
  text = text.substr(0, plus);
  PackageVersion version;
  for (auto number = TakeNumber(text, ""); number; number = TakeNumber(text, ".")) {
    version.numbers.push_back(*number);
  }
  if (version.numbers.empty()) return std::nullopt;
  while (!version.numbers.empty() && version.numbers.back() == 0) version.numbers.pop_back();

  if (names_commit || TakeNumber(text, "a") || TakeNumber(text, "b")) version.stage = kSource;
  if (names_commit) TakeNumber(text, "a");
  if (const auto candidate = TakeNumber(text, "rc"))
    version = {version.numbers, kCandidate, *candidate};
  TakeNumber(text, ".post");
  if (const auto date = TakeNumber(text, ".dev")) {
    constexpr int64_t kFirstDate = 20000101;
    version = {version.numbers, *date >= kFirstDate ? kNightly : kSource, *date};
  }
  if (!text.empty()) return std::nullopt;
  return version;
}

std::partial_ordering CompareAge(const PackageVersion& a, const PackageVersion& b) {
  if (a.IsDate() != b.IsDate()) return std::partial_ordering::unordered;
  if (a.numbers != b.numbers) return a.numbers <=> b.numbers;
  if (a.stage == PackageVersion::Stage::kSource || b.stage == PackageVersion::Stage::kSource) {
    return std::partial_ordering::unordered;
  }
  return a.stage != b.stage ? a.stage <=> b.stage : a.serial <=> b.serial;
}

}  // namespace shardcheck
