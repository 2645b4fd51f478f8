#pragma once

#include <string>
#include <vector>

#include "harness/core/compare/tolerance.h"
#include "harness/core/tensor/tensor.h"
#include "harness/protocol/case.h"
#include "harness/trace/map.h"

namespace shardcheck {

// What one device made of one input, on the day it was recorded.
struct Golden {
  // Its property, builds and data seed. A golden holds for every world, stack and route.
  Case test_case;
  // Stored, so that a golden does not depend on how this release generates values.
  State source;
  State expected;
  std::vector<ToleranceRule> tolerances;
  // Set once it is read: its file, and the torch build that recorded it.
  fs::path file;
  std::string origin;
  // A mapping's golden has no values, but its map at each world size.
  std::vector<TraceMap> maps;
};

// A subject's goldens are DIR/SUBJECT/manifest.json and the safetensors files that it lists.
fs::path ManifestPath(const fs::path& dir, const std::string& subject);

// Replaces the subject's goldens for the properties in `goldens`, and keeps its others. The
// manifest is renamed into place last, so an interrupted write leaves the old set whole.
void WriteGoldens(const fs::path& manifest, const std::string& subject, const Json& origin,
                  const std::vector<Golden>& goldens);

// Reads every golden and checks its hash. Throws BadInput, naming the file and the cause.
std::vector<Golden> ReadGoldens(const fs::path& manifest);

}  // namespace shardcheck
