#pragma once

#include <optional>
#include <string>

#include "properties/plan/plan.h"

namespace shardcheck {

// "Unsupported" is declared here, before a case runs. It is never inferred from an exception,
// which may be the very bug.

// The documented limit of a built-in recipe or route that excludes the case, if any.
std::optional<std::string> ExcludingRule(const Setting& setting);

// What a backend needs for collectives of `dtype`. Nothing for those that every backend takes.
std::optional<std::string> CapabilityToSend(std::string_view dtype);

// What the interpreter must be able to do for the case, as Executor::Lacks names it.
Names NeededCapabilities(const Setting& setting);

}  // namespace shardcheck
