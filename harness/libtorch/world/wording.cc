#include "harness/libtorch/world/wording.h"

#include <c10/util/Exception.h>
#include <c10/util/Type.h>
#include <cxxabi.h>

#include <algorithm>

namespace shardcheck {
namespace internal {

std::string NameRanks(const std::vector<int>& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += (first == 0 ? "" : ", ") + std::to_string(ranks[first]);
    if (last > first) text += "-" + std::to_string(ranks[last]);
  }
  return text;
}

std::string NameGroup(const std::vector<int>& members, int world) {
  return std::ssize(members) == world ? "world" : c10::Join(",", members);
}

std::string LinesByRank(int world, const std::function<std::string(int rank)>& text) {
  constexpr size_t kLinesMax = 8;
  std::vector<std::pair<std::string, std::vector<int>>> lines;
  std::vector<int> left_out;
  for (int rank = 0; rank < world; ++rank) {
    std::string own = text(rank);
    if (own.empty()) continue;
    const auto alike = std::find_if(lines.begin(), lines.end(),
                                    [&](const auto& line) { return line.first == own; });
    if (alike != lines.end()) {
      alike->second.push_back(rank);
    } else if (lines.size() < kLinesMax) {
      lines.push_back({own, {rank}});
    } else {
      left_out.push_back(rank);
    }
  }
  if (!left_out.empty()) lines.emplace_back("not shown", left_out);
  std::string joined;
  for (const auto& [own, ranks] : lines) {
    joined += (joined.empty() ? "" : "\n") + NameRanks(ranks) + ": " + own;
  }
  return joined;
}

std::string DescribeFailure(const RankOutcome& rank) {
  if (rank.ending == RankOutcome::Ending::kRaised) {
    return rank.error_type + (rank.error_text.empty() ? "" : ": " + rank.error_text);
  }
  if (rank.ending != RankOutcome::Ending::kDropped) return "";
  return (rank.error_type.empty() ? "dropped" : "ended with " + rank.error_type) +
         (rank.calls.empty() ? " before any call" : " after " + Describe(rank.calls.back()));
}

Thrown CurrentException() {
  const std::type_info* type = abi::__cxa_current_exception_type();
  Thrown thrown{type == nullptr ? "an unknown exception" : c10::demangle(type->name()), ""};
  try {
    throw;
  } catch (const c10::Error& error) {
    thrown.text = error.what_without_backtrace();
  } catch (const std::exception& error) {
    thrown.text = error.what();
  } catch (...) {
    // Its type is all that can be known.
  }
  return thrown;
}

}  // namespace internal

std::string Describe(const LedgerEntry& call) {
  std::string text = call.op;
  if (!call.reduce.empty()) text += " (" + call.reduce + ")";
  if (!call.dtype.empty()) text += " of " + std::to_string(call.count) + " " + call.dtype;
  const bool towards = call.op == "send" || call.op == "gather" || call.op == "reduce";
  if (call.peer >= 0) text += (towards ? " to rank " : " from rank ") + std::to_string(call.peer);
  if (call.op == "recv" && call.peer < 0) text += " from any rank";
  if (call.tag != 0) text += " with tag " + std::to_string(call.tag);
  if ((call.op == "send" || call.op == "recv") && call.group == "world") return text;
  return text + " among " + internal::NameRanks(call.members);
}

}  // namespace shardcheck
