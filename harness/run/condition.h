#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/core/base/json.h"

namespace shardcheck {

// One entry of a suite's `when`: "has torch.distributed.fsdp.fully_shard", "works fsdp2",
// "gpus>=2" or "torch>=2.5", each of which may follow "not ".
struct Condition {
  enum class Form : uint8_t { kHas, kWorks, kVersion };

  std::string text;
  Form form = Form::kVersion;
  bool negated = false;
  // The dotted name, the capability, the package, or "gpus".
  std::string name;
  std::string comparison;
  std::string bound;
};

// Throws BadInput.
Condition ParseCondition(const std::string& text);

// What conditions ask of an interpreter.
class Interpreter {
 public:
  virtual ~Interpreter() = default;
  virtual bool Has(const std::string& dotted_name) = 0;
  virtual bool Works(const std::string& capability) = 0;
  // As the package spells it. Empty if it has none, and nothing if it is not installed.
  virtual std::optional<std::string> VersionOf(const std::string& package) = 0;
  virtual int Gpus() = 0;
};

struct Answer {
  // Nothing where it cannot be known.
  std::optional<bool> holds = true;
  // Unless it holds.
  std::string reason;
};

// Whether all of them hold. One that fails outweighs one that cannot be known.
Answer Evaluate(const std::vector<Condition>& conditions, Interpreter& interpreter);

}  // namespace shardcheck
