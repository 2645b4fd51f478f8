#pragma once

#include <optional>
#include <string>

#include "harness/core/base/files.h"

namespace shardcheck {

// "file::name", or a source alone.
struct TargetParts {
  std::string source;
  std::optional<std::string> subject;
};

TargetParts SplitTarget(const std::string& text);

// A target that needs no file of the user's: hf:NAME, vllm:NAME, a folder with a config.json, or
// package.module:factory. The driver writes the subject's file, so that whatever takes a file, from
// a replay to a repro script, takes these too.

// The NAME of hf:NAME or vllm:NAME, or else `text`.
std::string WithoutModelPrefix(const std::string& text);

// `text` has no "::subject". A file of that name in `folder` outranks a factory.
bool IsNamedTarget(const std::string& text, const fs::path& folder);

struct NamedTargetOptions {
  // Where relative folders start, and where a factory is imported from.
  fs::path folder;
  // The file goes under this.
  fs::path out;
  bool trust_remote_code = false;
  bool pretrained = false;
};

// Requires IsNamedTarget. The file's name depends on neither the machine nor `out`.
// Throws BadInput.
fs::path WriteSubjectFile(const std::string& text, const NamedTargetOptions& options);

// Whether two files were written for one target, perhaps on two machines.
bool AreOfOneNamedTarget(const fs::path& one, const fs::path& other);

}  // namespace shardcheck
