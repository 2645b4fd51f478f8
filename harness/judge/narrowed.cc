#include "harness/judge/narrowed.h"

#include <algorithm>

namespace shardcheck {
namespace {

void CastBack(const Holding& built, DType from, Report& report) {
  const Holding* held = report.Find(built.key);
  if (held == nullptr || held->dtype != from) return;
  std::vector<Holding> holdings = report.holdings();
  Holding& holding = holdings[held - report.holdings().data()];
  holding.dtype = built.dtype;
  if (holding.local) holding.local = Cast(*holding.local, built.dtype);
  report = Report(std::move(holdings), report.facts());
}

}  // namespace

std::set<std::string> AllowNarrowedBuffers(const std::string& sharded_report, const Report& built,
                                           Evidence& evidence, Tolerances& tolerances) {
  const Report* sharded = evidence.ranks.front().Find(sharded_report);
  if (sharded == nullptr || !sharded->facts().contains("narrowed")) return {};
  const Json narrowed = sharded->facts()["narrowed"];
  std::set<std::string> notes;
  for (const auto& [key, name] : narrowed.items()) {
    const Holding* buffer = built.Find(key);
    const std::optional<DType> narrow = ParseDType(name.get<std::string>());
    if (buffer == nullptr || !narrow || buffer->dtype == *narrow) continue;
    for (RankRecord& record : evidence.ranks) {
      for (auto& [step, report] : record.reports) CastBack(*buffer, *narrow, report);
    }
    const Tolerance rounding = ComputedTolerance(*narrow);
    Tolerance& allowed = tolerances[key];
    allowed = {std::max(allowed.rtol, rounding.rtol), std::max(allowed.atol, rounding.atol)};
    notes.insert(fmt::format("mixed precision keeps '{}' in {}, so it is compared as that", key,
                             Info(*narrow).name));
  }
  return notes;
}

void AllowWiderBuffers(const Report& built, Evidence& evidence) {
  for (const Holding& buffer : built.holdings()) {
    const DTypeInfo& own = Info(buffer.dtype);
    if (buffer.role != Role::kTransient || own.family != Family::kFloat) continue;
    for (const DTypeInfo& wide : AllDTypes()) {
      if (wide.family != Family::kFloat || wide.size_bytes <= own.size_bytes) continue;
      for (RankRecord& record : evidence.ranks) {
        for (auto& [step, report] : record.reports) CastBack(buffer, wide.dtype, report);
      }
    }
  }
}

}  // namespace shardcheck
