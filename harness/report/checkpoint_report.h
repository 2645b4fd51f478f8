#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/checkpoint/tools/inspect.h"
#include "harness/checkpoint/tools/result.h"
#include "harness/checkpoint/tools/run_folder.h"
#include "harness/report/run_report.h"

namespace shardcheck {

// What is said of a checkpoint as a whole.
struct CheckpointSummary {
  // "expected", "actual" or "checkpoint".
  std::string label;
  std::string path;
  std::string format;
  std::string writer;
  int world;
  int64_t keys;
  int64_t files;
  std::vector<std::string> notes;
};

CheckpointSummary Summarize(std::string label, const Checkpoint& checkpoint);

// What one checkpoint command came to. Both renderers read this.
struct CheckpointRun {
  // What was done to the tensors: "compared", "checked" or "written".
  std::string verb;
  std::vector<CheckpointSummary> inputs;
  CheckpointResult result;
  // For `inspect`.
  std::optional<Checkpoint> inspected;
  Inspection inspection;
  // For `inspect` of a run's folder.
  std::string run_folder;
  std::vector<SavedStep> steps;
  // For `diff --shard K/N`.
  std::optional<RunnerShard> shard;
  // For `consolidate`, once it is there.
  std::string output;
  // Bad input that ended the command, or empty.
  std::string error;
  // What else ended it, such as an interrupt or a lack of memory, or empty.
  std::string obstacle;
  double seconds = 0;

  // Every reason why a run without findings is not a pass.
  std::vector<std::string> Gaps() const;
  Conclusion conclusion() const;
};

// Long lists are cut short unless `in_full`. Users' text is made printable.
std::string RenderCheckpointRun(const CheckpointRun& run, bool in_full, bool colour);

// One item of a list to a line. It is never a document in memory, since it may list a million keys.
std::string CheckpointJson(const CheckpointRun& run);

// For the renderings. It takes the run, so that no finding is in memory twice.
RunReport ReportOf(CheckpointRun run);

// The part of a rendering that lists a run's steps.
std::string RenderSteps(const CheckpointRun& run);

}  // namespace shardcheck
