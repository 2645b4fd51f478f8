#include "shardcheck/params.h"

#include <c10/util/StringUtil.h>

#include <cmath>
#include <stdexcept>

namespace shardcheck {

ParamSpace Ints(int64_t low, int64_t high) {
  // The size of the space must not overflow.
  constexpr int64_t kEndMax = (int64_t{1} << 62) - 1;
  if (low > high || low < -kEndMax || high > kEndMax) {
    throw std::invalid_argument(
        c10::str("Ints(", low, ", ", high, ") needs the low end first, and both below 2**62"));
  }
  return {.low = low, .high = high};
}

ParamSpace Choice(std::vector<ParamValue> options) {
  if (options.empty()) throw std::invalid_argument("Choice needs at least one option");
  for (const ParamValue& option : options) {
    const auto* real = std::get_if<double>(&option);
    if (real != nullptr && !std::isfinite(*real)) {
      throw std::invalid_argument("a case cannot hold a number that is not finite");
    }
  }
  return {.options = std::move(options)};
}

ParamSpace Changing(ParamSpace space) {
  space.changing = true;
  return space;
}

template <typename T>
const T& Params::Get(const std::string& name, const char* wanted) const {
  const auto found = values_.find(name);
  if (found == values_.end())
    throw std::invalid_argument("the case has no parameter '" + name + "'");
  if (const T* value = std::get_if<T>(&found->second)) return *value;
  throw std::invalid_argument("the parameter '" + name + "' is not " + wanted);
}

int64_t Params::Int(const std::string& name) const { return Get<int64_t>(name, "an integer"); }

double Params::Real(const std::string& name) const {
  const bool whole = values_.contains(name) && std::holds_alternative<int64_t>(values_.at(name));
  return whole ? static_cast<double>(Int(name)) : Get<double>(name, "a number");
}

bool Params::Flag(const std::string& name) const { return Get<bool>(name, "true or false"); }

const std::string& Params::Text(const std::string& name) const {
  return Get<std::string>(name, "text");
}

}  // namespace shardcheck
