#pragma once

#include <string>
#include <vector>

#include "harness/report/run_report.h"

namespace shardcheck {

// The wording that JUnit, Markdown, HTML and a gate's summary share. Users' text in it is raw.

// Valid UTF-8 without control characters, but for newlines. Every escape begins with this.
std::string Legible(const std::string& text);

// "tile_embedding · load: values".
std::string TitleOf(const ReportedFinding& finding);
// Labelled facts: the case, what it passes with, how to replay it.
std::vector<Line> DetailsOf(const ReportedFinding& finding);
// The message, then a line for each detail.
std::string WholeText(const ReportedFinding& finding);

// "1 finding, 400 cases compared in 28.5 s".
std::string CountsOf(const RunReport& report);
// "torch 2.6.0, seed 0", or empty.
std::string EnvironmentOf(const RunReport& report);
// Why the run is not a pass: bad input, and what could not be checked.
std::vector<std::string> GapsOf(const RunReport& report);
// What the run skipped, then what each check has to say of its own cases.
std::vector<std::string> AllLeftOut(const RunReport& report);

// One check, as a row of a table. It refers to the report.
struct CheckRow {
  const ReportedCheck& check;
  std::string subject;
  std::string property;
  std::string backend;
  std::vector<int> worlds;
  // Positions in the report's findings.
  std::vector<size_t> findings;
  // Why it is not a pass, though nothing was found.
  std::vector<std::string> problems;
  // Draws that were not run, and notes.
  std::vector<std::string> remarks;
  // "passed", "failed", "expected failure", "known bug", "inconclusive" or "not run".
  std::string outcome;
};

std::vector<CheckRow> RowsOf(const RunReport& report);

}  // namespace shardcheck
