#pragma once

#include <string>
#include <vector>

#include "harness/core/base/files.h"

namespace shardcheck {

// How to install one version of a package into an environment of its own.
struct Installer {
  std::string package = "torch";
  // Other requirements, for uv.
  std::vector<std::string> companions;
  // An index that uv searches too, such as that of a package's nightlies.
  std::string index;
  // A shell command to run instead of uv, with {version}, {python} and {dir}.
  std::string command;
  // The interpreter that environments are made from.
  std::string base_python;
  fs::path cache;
};

// $SHARDCHECK_CACHE, or shardcheck's folder under $XDG_CACHE_HOME or ~/.cache.
fs::path DefaultCache();

// Returns the interpreter of the cached environment, which it installs if need be. Runs that share
// a cache wait for each other, and an install that was killed is done again.
// Throws Unavailable if this version does not install, and BadInput if none could.
fs::path ProvideEnvironment(const Installer& installer, const std::string& version);

}  // namespace shardcheck
