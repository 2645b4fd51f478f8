#include "harness/report/report_json.h"

#include <array>
#include <cstring>

#include "harness/core/base/embedded.h"

namespace shardcheck {
namespace {

// In the order of ReportedFinding::Status.
constexpr std::array kFindingLists = {"findings", "unexpected_passes", "expected", "known"};

CheckName DecodeCheckName(const Json& entry) {
  return {entry.value("subject", ""), entry.value("file", ""), entry.value("property", ""),
          entry.value("check", ""), entry.value("goldens", "")};
}

Tally DecodeTally(const Json& cases) {
  Tally tally = {cases.at("compared"), cases.value("split", 0), cases.value("uneven", 0),
                 cases.value("empty_shard", 0)};
  const Json worlds = cases.value("by_world", Json::object());
  for (const auto& [world, count] : worlds.items()) tally.by_world[ParseJson(world)] = count;
  return tally;
}

HeatMap DecodeHeat(const Json& heat) {
  HeatMap map{heat.at("key"),     heat.at("shape"),  heat.at("rows"),
              heat.at("columns"), heat.at("errors"), heat.at("ranks")};
  const int64_t cells = int64_t{map.rows} * map.columns;
  if (map.rows < 1 || cells < 1 || std::ssize(map.errors) != cells ||
      std::ssize(map.ranks) != cells) {
    throw BadInput("a heat map does not fill its grid");
  }
  return map;
}

std::optional<std::string> FirstMessage(const Json& setbacks) {
  if (setbacks.empty()) return std::nullopt;
  return setbacks.at(0).at("message").get<std::string>();
}

RunReport DecodeReport(const Json& stored) {
  if (stored.contains("tensors") || stored.contains("changes")) {
    throw BadInput("it is not from run, replay or golden check");
  }
  // Without one of these, a run that failed would read as one that passed.
  for (const char* field : {"/checks", "/findings", "/unchecked", "/cases/compared"}) {
    if (stored.contains(Json::json_pointer(field))) continue;
    throw BadInput(fmt::format("it has no \"{}\" field", std::strrchr(field, '/') + 1));
  }
  if (!stored.at("environment").is_object()) throw BadInput("its environment is not an object");
  RunReport report = {.environment = stored.at("environment"),
                      .seed = stored.at("seed"),
                      .seconds = stored.at("seconds"),
                      .cases = DecodeTally(stored["cases"]),
                      .gaps = stored["unchecked"],
                      .skipped = stored.value("skipped", Names()),
                      .gated = stored.contains("expected")};
  for (const Json& entry : stored["checks"]) {
    report.checks.emplace_back(DecodeCheck(entry)).stored = entry;
  }
  for (size_t i = 0; i < kFindingLists.size(); ++i) {
    const auto status = static_cast<ReportedFinding::Status>(i);
    for (const Json& entry : stored.value(kFindingLists[i], Json::array_t())) {
      report.findings.emplace_back(DecodeFinding(entry, status)).stored = entry;
    }
  }
  if (stored.contains("error")) report.error = stored["error"].get<std::string>();
  if (stored.contains("shard")) report.shard = {stored["shard"].at(0), stored["shard"].at(1)};
  return report;
}

}  // namespace

Json EncodeTally(const Tally& tally) {
  Json worlds = Json::object();
  for (const auto& [world, count] : tally.by_world) worlds[std::to_string(world)] = count;
  return {{"compared", tally.compared},
          {"split", tally.split},
          {"uneven", tally.uneven},
          {"empty_shard", tally.empty_shard},
          {"by_world", worlds}};
}

std::string ReportJson(const RunReport& report) {
  if (!report.document.is_null()) return Dump(report.document, 1) + "\n";
  Json encoded = {{"format", kReportFormat},
                  {"shardcheck", Version()},
                  {"verdict", report.conclusion().verdict},
                  {"seconds", report.seconds},
                  {"seed", report.seed},
                  {"environment", report.environment},
                  {"cases", EncodeTally(report.cases)},
                  {"findings", Json::array()},
                  {"known", Json::array()},
                  {"unchecked", report.gaps},
                  {"skipped", report.skipped},
                  {"checks", Json::array()}};
  if (report.gated) {
    encoded.update({{"expected", Json::array()}, {"unexpected_passes", Json::array()}});
  }
  for (const ReportedCheck& check : report.checks) encoded["checks"].push_back(check.stored);
  for (const ReportedFinding& finding : report.findings) {
    encoded[kFindingLists.at(static_cast<size_t>(finding.status))].push_back(finding.stored);
  }
  if (report.shard) encoded["shard"] = {report.shard->index, report.shard->count};
  if (report.error) encoded["error"] = *report.error;
  encoded.update(report.additions);
  if (!report.notes.empty()) encoded["notes"] = report.notes;
  return Dump(encoded, 1) + "\n";
}

RunReport ReadReport(const fs::path& path) {
  const Json stored = ReadVersionedJson(path, "report", kReportFormat);
  return Decoding(path, "report", [&] { return DecodeReport(stored); });
}

ReportedFinding DecodeFinding(const Json& entry, ReportedFinding::Status status) {
  ReportedFinding finding = {
      .status = status,
      .name = DecodeCheckName(entry),
      .kind = entry.value("kind", ""),
      .code = entry.value("code", ""),
      .keys = entry.value("keys", Names()),
      .ranks = entry.value("ranks", std::vector<int>()),
      .params = entry.value(Json::json_pointer("/case/params"), Json::object()),
      .message = entry.value("message", "")};
  if (entry.contains("heat")) finding.heat = std::make_shared<HeatMap>(DecodeHeat(entry["heat"]));
  if (entry.contains("map")) finding.map = std::make_shared<MapView>(DecodeMapView(entry["map"]));
  return finding;
}

ReportedCheck DecodeCheck(const Json& entry) {
  return {.name = DecodeCheckName(entry),
          .torch = entry.value("torch", ""),
          .backend = entry.value("ranks", "") + " on " + entry.value("device", ""),
          .seconds = entry.at("seconds"),
          .cases = DecodeTally(entry.at("cases")),
          .broken = FirstMessage(entry.at("broken")),
          .inconclusive = FirstMessage(entry.at("inconclusive")),
          .misdeclared = entry.value(Json::json_pointer("/broken/0/misdeclared"), false),
          .not_run = entry.at("not_run"),
          .notes = entry.value("notes", Names())};
}

}  // namespace shardcheck
