#pragma once

// The spaces that a subject's parameters are drawn from, and the values that were drawn.

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace shardcheck {

using ParamValue = std::variant<bool, int64_t, double, std::string>;

// Make one with Ints, Choice or Changing.
struct ParamSpace {
  // Empty for the integers from `low` to `high`.
  std::vector<ParamValue> options;
  int64_t low = 0;
  int64_t high = 0;
  bool changing = false;
};

// Both ends are included. Failures shrink towards `low`. Throws std::invalid_argument if empty.
ParamSpace Ints(int64_t low, int64_t high);

// Failures shrink towards the first option. Throws std::invalid_argument if there is none.
ParamSpace Choice(std::vector<ParamValue> options);

// Drawn once for the checkpoint and once for the model, in `resize`.
ParamSpace Changing(ParamSpace space);

// The getters throw std::invalid_argument for an unknown name or a value of another type.
class Params {
 public:
  explicit Params(std::map<std::string, ParamValue> values) : values_(std::move(values)) {}

  int64_t Int(const std::string& name) const;
  // Also gives an integer.
  double Real(const std::string& name) const;
  bool Flag(const std::string& name) const;
  const std::string& Text(const std::string& name) const;

 private:
  template <typename T>
  const T& Get(const std::string& name, const char* wanted) const;

  std::map<std::string, ParamValue> values_;
};

}  // namespace shardcheck
