#pragma once

#include <toml++/toml.h>

#include <string_view>

namespace shardcheck {

// Parses as toml::parse does, and throws as it does. It also refuses a key of so many parts that
// the parser would overflow the stack.
toml::table ParseToml(std::string_view text);

}  // namespace shardcheck
