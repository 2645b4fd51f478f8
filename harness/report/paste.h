#pragma once

#include <set>
#include <string>

namespace shardcheck {

// Appends a module of the embedded Python package to `script`, after the modules that it imports
// from, unless it is in `pasted`. `script` must start by importing annotations from __future__.
void PasteModule(const std::string& name, std::set<std::string>& pasted, std::string& script);

}  // namespace shardcheck
