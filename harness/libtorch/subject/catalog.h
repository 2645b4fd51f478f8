#pragma once

// The subjects of this program, and their spaces and parameters as JSON.

#include <string>

#include "harness/core/base/json.h"
#include "shardcheck/subject.h"

namespace shardcheck::internal {

// Runs its declaration on first use. Throws std::invalid_argument, naming the subject.
const AnySubject& FindSubject(const std::string& name);

// What DecodeSubject takes, for each subject. Throws as FindSubject does.
Json DescribeSubjects();

// Throws std::invalid_argument for a value that is no ParamValue.
Params DecodeParams(const Json& params);

}  // namespace shardcheck::internal
