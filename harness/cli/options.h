#pragma once

#include <string>

#include "harness/run/request.h"

namespace CLI {
class App;
}  // namespace CLI

namespace shardcheck {

// Where the options go as they are parsed.
struct Options {
  Request request;
  // Those that may be given several times, which are read into the request once all are there.
  std::string worlds;
  std::string properties;
  std::string requirements;
  std::string versions;
  Names tolerances;
  // The argument of `completion`.
  std::string shell;
};

// Gives `app` every command, option and example. Parsing then fills `options`.
void DeclareOptions(CLI::App& app, Options& options);

}  // namespace shardcheck
