// The only place where findings become text. Nothing reads that text back.
#pragma once

#include <string>
#include <vector>

#include "harness/judge/verdict.h"

namespace shardcheck {

// One labelled line of an explanation. The text may have several lines.
struct Line {
  std::string label;
  std::string text;
};

struct Explanation {
  // Complete in itself. Users' lists of known bugs match parts of it, so it must not be reworded.
  std::string message;
  // The same for a terminal.
  std::vector<Line> lines;
};

Explanation Explain(const Finding& finding);

// The lines as one message.
std::string JoinLines(const std::vector<Line>& lines);

// "rank 1", "ranks 0-2" or "one device".
std::string Who(const std::vector<int>& ranks);

// "512 B", "1.5 KiB", "237.4 MiB".
std::string DescribeBytes(int64_t bytes);

// "KeyError: 'bias'", as Python prints it.
std::string DescribeError(const Whereabouts& where);
// One frame to a line.
std::string DescribeStack(const Whereabouts& where);
// What the ranks are doing, to follow their name.
std::string DescribeWhereabouts(const Whereabouts& where);

// For a finding whose first detail is a Whereabouts or a Refusal.
Explanation ExplainEnding(const Finding& finding);
// For one whose first detail is a MapFault.
Explanation ExplainMap(const Finding& finding);
// For one that has an ordeal.
Explanation ExplainTrainer(const Finding& finding);

// "a DTensor [Shard(0)] on mesh [2] of float32 [3]", or an object's value.
std::string DescribeHolding(const Holding& holding);
// "has 2, and the straight run 3". `other` names the run that `was` is of.
std::string DescribeDeparture(const Changed& change, std::string_view other);
// "every rank is killed at the rename of a.tmp to a".
std::string Describe(const Interruption& interruption, bool names_rank = true);
// One entry to a line.
std::string Describe(const std::vector<FolderEntry>& entries);

}  // namespace shardcheck
