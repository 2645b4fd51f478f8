#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/core/base/json.h"

namespace shardcheck {

// A JSON report of any command, in the terms that JUnit, Markdown and HTML share. All text is valid
// UTF-8 without control characters, but for newlines. None of it is escaped.

// A tensor's error in a grid of cells, row by row.
struct HeatMap {
  std::string key;
  std::vector<int64_t> shape;
  int rows = 0;
  int columns = 0;
  // The largest error beyond the tolerance. Negative where one side is not finite.
  std::vector<double> errors;
  // The rank that holds the cell's worst element.
  std::vector<int> ranks;
};

struct FindingView {
  enum class Status : uint8_t { kFails, kExpected, kKnown };

  Status status = Status::kFails;
  // "tile_embedding · load: values".
  std::string title;
  std::string kind;
  std::string file;
  std::string message;
  // Labelled facts: the case, what it passes with, how to replay it.
  std::vector<std::pair<std::string, std::string>> details;
  std::optional<HeatMap> heat;
};

struct CheckView {
  std::string subject;
  std::string property;
  // "gloo on cpu".
  std::string backend;
  int64_t compared = 0;
  int64_t split = 0;
  std::map<int, int64_t> by_world;
  double seconds = 0;
  // Positions in the view's findings.
  std::vector<size_t> findings;
  // Why it is not a pass, though nothing was found.
  std::vector<std::string> problems;
  // Draws that were not run, and notes.
  std::vector<std::string> remarks;
  // "passed", "failed", "expected failure", "known bug", "inconclusive" or "not run".
  std::string outcome;
};

struct ReportView {
  std::string command;
  std::string verdict;
  // "1 finding, 400 cases compared in 28.5 s".
  std::string counts;
  // "torch 2.6.0, seed 0".
  std::string environment;
  double seconds = 0;
  std::vector<CheckView> checks;
  std::vector<FindingView> findings;
  // Why the run is not a pass: bad input, and what could not be checked.
  std::vector<std::string> gaps;
  // What was left out on purpose, and why.
  std::vector<std::string> skipped;
  // What else the command came to.
  std::vector<std::string> results;
};

// Both throw a Json::exception or BadInput if the JSON is not ours. `more` are findings that were
// viewed one by one, and that `report` does not list.
FindingView ViewFinding(const Json& entry, FindingView::Status status);
ReportView ViewReport(const std::string& command, const Json& report,
                      std::vector<FindingView> more = {});

// What the run skipped, then what each check has to say of its own cases.
std::vector<std::string> AllLeftOut(const ReportView& view);

// The message, then a line for each detail.
std::string WholeText(const FindingView& finding);

}  // namespace shardcheck
