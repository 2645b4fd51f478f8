#pragma once

#include "harness/search/result.h"

namespace shardcheck {

// One bug shows in many ways: a wrapper's name that is left in a key makes a save wrong, a strict
// load raise and a lenient one skip a tensor. This keeps the plainest of the shrunk failures that
// have one trigger, with the others as its `other_symptoms`.
std::vector<Failure> GroupSymptoms(std::vector<Failure> failures, const Subject& subject);

}  // namespace shardcheck
