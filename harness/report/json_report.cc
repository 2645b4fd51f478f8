#include "harness/report/json_report.h"

#include <array>

#include "harness/core/base/embedded.h"
#include "harness/report/heat.h"

namespace shardcheck {
namespace {

Json EncodeTally(const Tally& tally) {
  Json worlds = Json::object();
  for (const auto& [world, count] : tally.by_world) worlds[std::to_string(world)] = count;
  return {{"compared", tally.compared},
          {"split", tally.split},
          {"uneven", tally.uneven},
          {"empty_shard", tally.empty_shard},
          {"by_world", worlds}};
}

Json EncodeFailure(const PropertyResult& result, const Failure& failure) {
  constexpr std::array kBlames = {"unknown", "subject", "pytorch"};
  const Finding& finding = failure.finding();
  Json encoded = {{"subject", result.subject},
                  {"file", result.file.string()},
                  {"property", result.property},
                  {"kind", Name(failure.kind())},
                  {"step", finding.step},
                  {"keys", finding.keys},
                  {"ranks", finding.ranks},
                  {"message", MessageOf(failure)},
                  {"case", EncodeCase(failure.smallest)},
                  {"summary", DescribeCase(failure.smallest)},
                  {"drawn_case", EncodeCase(failure.drawn)},
                  {"minimal", failure.minimal},
                  {"hits", failure.hits},
                  {"fault", kBlames.at(static_cast<size_t>(failure.blame))},
                  {"passes_with", failure.passes_with},
                  {"replay", failure.case_file.string()},
                  {"repro", failure.repro_file.string()}};
  if (failure.found_after_seconds) {
    encoded["case"]["features"] = failure.features;
    encoded.update(
        {{"found_after", *failure.found_after_seconds}, {"also_with", failure.also_with}});
  }
  if (!failure.cause.empty()) encoded["cause"] = failure.cause;
  if (!failure.on_cpu.empty()) encoded["on_cpu"] = failure.on_cpu;
  if (const std::optional<Json> heat = EncodeHeat(failure)) encoded["heat"] = *heat;
  if (failure.golden) encoded["golden"] = failure.golden->file.string();
  if (const std::optional<KnownBug>& bug = failure.known) {
    encoded.update({{"id", bug->id}, {"title", bug->title}, {"link", bug->link}});
  }
  return encoded;
}

Json EncodeSetbacks(const std::vector<Setback>& setbacks) {
  Json encoded = Json::array();
  for (const Setback& setback : setbacks) {
    encoded.push_back({{"case", EncodeCase(setback.test_case)}, {"message", setback.reason}});
  }
  return encoded;
}

Json EncodePeaks(const PropertyResult& result) {
  Json encoded = Json::array();
  for (const auto& [key, peak] : result.peaks) {
    Json ranks = Json::array();
    for (const RankMemory& rank : peak.memory.ranks) {
      ranks.push_back({{"rank", ranks.size()},
                       {"peak_bytes", rank.peak},
                       {"shard_bytes", rank.shards},
                       {"largest_bytes", rank.largest},
                       {"budget_bytes", rank.budget ? Json(*rank.budget) : Json()}});
    }
    encoded.push_back({{"step", peak.memory.step},
                       {"world", ranks.size()},
                       {"case", EncodeCase(peak.test_case)},
                       {"ranks", ranks}});
  }
  return encoded;
}

Json EncodeCheck(const PropertyResult& result, const Json& environment) {
  return {{"subject", result.subject},
          {"file", result.file.string()},
          {"property", result.property},
          {"torch", environment.value("torch", "")},
          {"ranks", environment.value("ranks", "")},
          {"device", environment.value("device", "")},
          {"seconds", result.seconds},
          {"cases", EncodeTally(result.tally)},
          {"not_run", result.not_run},
          {"broken", EncodeSetbacks(result.broken)},
          {"inconclusive", EncodeSetbacks(result.inconclusive)},
          {"memory", EncodePeaks(result)},
          {"tolerance_used", result.tolerance_used},
          {"notes", result.notes}};
}

}  // namespace

Json JsonReport(const RunResult& run) {
  Json findings = Json::array();
  Json known = Json::array();
  Json checks = Json::array();
  for (const PropertyResult& result : run.properties) {
    for (const Failure& failure : result.failures)
      findings.push_back(EncodeFailure(result, failure));
    for (const Failure& failure : result.known) known.push_back(EncodeFailure(result, failure));
    checks.push_back(EncodeCheck(result, run.environment));
  }
  Json report = {{"format", kReportFormat},
                 {"shardcheck", Version()},
                 {"verdict", run.VerdictName()},
                 {"seconds", run.seconds},
                 {"seed", run.seed},
                 {"environment", run.environment},
                 {"cases", EncodeTally(run.Total())},
                 {"findings", findings},
                 {"known", known},
                 {"unchecked", run.Gaps()},
                 {"skipped", run.skipped},
                 {"checks", checks}};
  const std::vector<const PropertyResult*> broken = run.BrokenSubjects();
  if (!run.error.empty()) {
    report["error"] = run.error;
  } else if (!broken.empty()) {
    report["error"] = broken.front()->subject + ": " + broken.front()->broken.front().reason;
  }
  return report;
}

}  // namespace shardcheck
