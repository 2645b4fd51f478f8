#include "harness/judge/memory.h"

#include <algorithm>
#include <array>

namespace shardcheck {
namespace {

constexpr std::array kCountedSteps = {"save", "load"};

std::string MemoryReport(const std::string& step) { return "memory in " + step; }

// The keys of the tensors that are as large as one allocation.
Names KeysOfSize(const Report& model, int64_t bytes) {
  Names keys;
  for (const Holding& holding : model.holdings()) {
    if (bytes > 0 && ByteCount(holding.dtype, holding.shape) == bytes) keys.push_back(holding.key);
  }
  return keys;
}

std::optional<Finding> FindExcess(const StepMemory& memory, const Report& model) {
  Finding finding{.code = Code::kOverBudget, .step = memory.step};
  for (int rank = 0; rank < std::ssize(memory.ranks); ++rank) {
    const RankMemory& used = memory.ranks[rank];
    if (used.budget && used.extra() > *used.budget) finding.ranks.push_back(rank);
  }
  if (finding.ranks.empty()) return std::nullopt;
  const RankMemory& first = memory.ranks[finding.ranks.front()];
  finding.details = {
      OverBudget{first, first.largest > first.budget ? KeysOfSize(model, first.largest) : Names()}};
  return finding;
}

}  // namespace

int64_t StepMemory::peak() const {
  int64_t most = 0;
  for (const RankMemory& rank : ranks) most = std::max(most, rank.peak);
  return most;
}

void CountMemory(Steps& steps) {
  for (Step& step : steps) {
    if (step.arguments.contains("other")) continue;
    const bool own_files = step.op == Op::kLoadOwnFiles || step.op == Op::kSaveOwnFiles;
    if (step.op == Op::kLoad || step.op == Op::kSave ||
        (own_files && step.arguments.at("hook") != "read_plain")) {
      step.arguments["counted"] = true;
    }
  }
}

std::vector<StepMemory> MeasureMemory(const Evidence& evidence) {
  std::vector<StepMemory> steps;
  for (const char* step : kCountedSteps) {
    StepMemory memory{step, {}};
    for (const RankRecord& record : evidence.ranks) {
      const Report* report = record.Find(MemoryReport(step));
      if (report == nullptr) continue;
      const Json& facts = report->facts();
      RankMemory& used = memory.ranks.emplace_back(
          RankMemory{facts.at("peak"), facts.at("shards"), facts.at("largest")});
      if (facts.contains("budget")) used.budget = facts["budget"].get<int64_t>();
    }
    if (!memory.ranks.empty() && memory.ranks.size() == evidence.ranks.size()) {
      steps.push_back(std::move(memory));
    }
  }
  return steps;
}

Verdict JudgeMemory(const Evidence& evidence, const Report& model) {
  for (const RankRecord& record : evidence.ranks) {
    for (const auto& [name, report] : record.reports) {
      if (!report.facts().contains("bad_budget")) continue;
      return Verdict::Of(
          Verdict::Outcome::kBroken,
          "its memory_budget fails with " + report.facts()["bad_budget"].get<std::string>());
    }
  }
  for (const StepMemory& memory : MeasureMemory(evidence)) {
    if (std::optional<Finding> finding = FindExcess(memory, model)) {
      return Verdict::Of(std::move(*finding));
    }
  }
  return {};
}

}  // namespace shardcheck
