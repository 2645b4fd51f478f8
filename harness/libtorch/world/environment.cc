#include "harness/libtorch/world/environment.h"

#include <charconv>
#include <cstdlib>
#include <stdexcept>

namespace shardcheck::internal {

std::string EnvironmentText(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? "" : text;
}

int64_t ParseNumber(const char* name, const std::string& text, int64_t low, int64_t high) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < low || number > high) {
    throw std::invalid_argument(std::string(name) + " needs a number from " + std::to_string(low) +
                                " to " + std::to_string(high) + ", not '" + text + "'");
  }
  return number;
}

std::optional<int64_t> EnvironmentNumber(const char* name, int64_t low, int64_t high) {
  const std::string text = EnvironmentText(name);
  if (text.empty()) return std::nullopt;
  return ParseNumber(name, text, low, high);
}

}  // namespace shardcheck::internal
