#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "harness/core/base/clock.h"
#include "harness/judge/wording.h"
#include "harness/report/results.h"

namespace shardcheck {

enum class Tint : uint8_t { kRed = 31, kGreen = 32, kYellow = 33 };

inline constexpr const char* kFakeRanksGap =
    "values: fake ranks have only names, shapes and placements";

Tint TintOf(const std::string& verdict);
std::string Tinted(std::string_view text, Tint tint, bool colour);
std::string TintedVerdict(const std::string& verdict, bool colour);
// Printable, with newlines spelt too.
std::string OneLine(std::string_view text);

// The renderers return whole lines, with users' text made printable.

std::string RenderProperty(const PropertyResult& result, const Json& environment, bool colour);
// The message for a subject that fails on one device.
std::string RenderBroken(const PropertyResult& result);
std::string RenderSummary(const RunReport& report, bool colour);
// Labels in one column, with text that may have several lines beside them.
std::string RenderLines(const std::vector<Line>& lines);

// Results go to stdout; errors, and a progress line if it is a terminal, to stderr.
class Terminal {
 public:
  Terminal();
  ~Terminal() { ClearProgress(); }
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;

  bool colour() const { return colour_; }
  void Print(std::string_view text);
  // Adds "shardcheck: " and a newline.
  void PrintError(std::string_view message);
  // Replaces the progress line, unless it was only just drawn.
  void ShowProgress(std::string_view text);

 private:
  void ClearProgress();

  bool colour_;
  bool interactive_;
  bool progress_shown_ = false;
  Clock::time_point progress_at_;
};

}  // namespace shardcheck
