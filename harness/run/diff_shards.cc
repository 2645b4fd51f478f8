#include "harness/run/diff_shards.h"

#include "harness/core/base/embedded.h"
#include "harness/report/json_report.h"
#include "harness/report/render/view.h"
#include "harness/run/reports.h"

namespace shardcheck {
namespace {

void AppendNew(const Json& items, Json& list) {
  for (const Json& item : items) {
    if (std::find(list.begin(), list.end(), item) == list.end()) list.push_back(item);
  }
}

// Requires that `part` is of the same comparison.
void AddDiffShard(Json& part, Json& whole) {
  for (const char* list : {"findings", "left_out"}) {
    for (Json& item : part.at(list)) whole[list].push_back(std::move(item));
  }
  for (const char* count : {"tensors", "values", "bytes"}) {
    whole[count] = whole.value(count, int64_t{0}) + part.at(count).get<int64_t>();
  }
  whole["seconds"] = whole.value("seconds", 0.0) + part.at("seconds").get<double>();
  whole["tolerance_used"] =
      std::max(whole.value("tolerance_used", 0.0), part.at("tolerance_used").get<double>());
  AppendNew(part.at("notes"), whole["notes"]);
  AppendNew(part.at("unchecked"), whole["unchecked"]);
  for (const char* field : {"comparison", "expected", "actual", "error"}) {
    if (part.contains(field) && !whole.contains(field)) whole[field] = part[field];
  }
}

}  // namespace

bool IsCheckpointReport(const fs::path& path) {
  const Json report = ReadVersionedJson(path, "report", kReportFormat);
  return (report.contains("tensors") || report.contains("left_out")) && !report.contains("checks");
}

Json MergeDiffShards(const std::vector<fs::path>& paths) {
  Json whole = {{"format", kReportFormat}, {"shardcheck", Version()}, {"verdict", ""}};
  for (const char* list : {"notes", "unchecked", "findings", "left_out"})
    whole[list] = Json::array();
  ShardTally tally;
  for (const fs::path& path : paths) {
    Json part = ReadVersionedJson(path, "report", kReportFormat);
    Decoding(path, "report", [&] {
      if (!part.contains("shard") || part.contains("checks")) {
        throw BadInput(fmt::format("it is not from diff --shard{}",
                                   &path == &paths.front() ? "" : ", as the first one is"));
      }
      // A shard that could not open its checkpoints does not know what they are.
      const bool stopped = part.contains("error") || !part.at("unchecked").empty();
      const Json comparison = stopped ? part.value("comparison", Json()) : part.at("comparison");
      if (!comparison.is_null() && comparison != whole.value("comparison", comparison)) {
        throw BadInput("it is of other checkpoints or other options than the reports before it");
      }
      ViewReport("", part);
      tally.Add(path, part["shard"]);
      AddDiffShard(part, whole);
    });
  }
  for (const std::string& gap : tally.Gaps()) whole["unchecked"].push_back(gap);
  return whole;
}

}  // namespace shardcheck
