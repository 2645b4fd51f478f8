#include "harness/report/shards.h"

#include <algorithm>
#include <set>

#include "harness/core/base/embedded.h"
#include "harness/report/report_json.h"

namespace shardcheck {
namespace {

// Which shards of one split have reported.
class ShardTally {
 public:
  void Add(const fs::path& path, RunnerShard shard) {
    const std::string what =
        fmt::format("{} is shard {}/{}", path.string(), shard.index, shard.count);
    if (!shard.valid() || (count_ != 0 && shard.count != count_)) {
      throw BadInput(what + ", which does not belong with the others");
    }
    if (!seen_.insert(shard.index).second) throw BadInput(what + " again");
    count_ = shard.count;
  }

  void AddGaps(RunReport& report) const {
    for (int index = 1; index <= count_; ++index) {
      if (seen_.contains(index)) continue;
      report.gaps.push_back(fmt::format("the report of shard {}/{} is missing", index, count_));
    }
  }

 private:
  std::set<int> seen_;
  int count_ = 0;
};

void AppendNew(const Names& items, Names& list) {
  for (const std::string& item : items) {
    if (!Contains(list, item)) list.push_back(item);
  }
}

void AddDiffShard(Json& part, RunReport& report) {
  Json& whole = report.document;
  // A shard that could not open its checkpoints does not know what they are.
  const bool stopped = part.contains("error") || !part.at("unchecked").empty();
  const Json comparison = stopped ? part.value("comparison", Json()) : part.at("comparison");
  if (!comparison.is_null() && comparison != whole.value("comparison", comparison)) {
    throw BadInput("it is of other checkpoints or other options than the reports before it");
  }
  for (Json& entry : part.at("findings")) {
    report.findings.push_back(DecodeFinding(entry, ReportedFinding::Status::kFound));
    whole["findings"].push_back(std::move(entry));
  }
  for (Json& entry : part.at("left_out")) {
    report.skipped.push_back(entry.value("key", "") + ": " + entry.value("reason", ""));
    whole["left_out"].push_back(std::move(entry));
  }
  for (const char* count : {"tensors", "values", "bytes"}) {
    whole[count] = whole.value(count, int64_t{0}) + part.at(count).get<int64_t>();
  }
  whole["seconds"] = report.seconds += part.at("seconds").get<double>();
  whole["tolerance_used"] =
      std::max(whole.value("tolerance_used", 0.0), part.at("tolerance_used").get<double>());
  AppendNew(part.at("notes"), report.notes);
  AppendNew(part.at("unchecked"), report.gaps);
  for (const char* field : {"comparison", "expected", "actual", "error"}) {
    if (part.contains(field) && !whole.contains(field)) whole[field] = part[field];
  }
  if (whole.contains("error")) report.error = whole["error"].get<std::string>();
}

RunReport MergeDiffShards(const std::vector<fs::path>& paths) {
  RunReport report;
  Json& whole = report.document;
  whole = {{"format", kReportFormat}, {"shardcheck", Version()}, {"verdict", ""}};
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
      AddDiffShard(part, report);
      tally.Add(path, {part["shard"].at(0), part["shard"].at(1)});
    });
  }
  tally.AddGaps(report);
  report.tensors = whole["tensors"].get<int64_t>();
  report.RequireSome(whole["bytes"]);
  whole.update({{"verdict", report.conclusion().verdict},
                {"notes", report.notes},
                {"unchecked", report.gaps}});
  return report;
}

bool IsCheckpointReport(const fs::path& path) {
  const Json report = ReadVersionedJson(path, "report", kReportFormat);
  return (report.contains("tensors") || report.contains("left_out")) && !report.contains("checks");
}

}  // namespace

RunReport MergeShards(const std::vector<fs::path>& paths) {
  if (IsCheckpointReport(paths.front())) return MergeDiffShards(paths);
  RunReport merged;
  merged.gated = true;
  ShardTally tally;
  for (const fs::path& path : paths) {
    RunReport part = ReadReport(path);
    if (part.shard) tally.Add(path, *part.shard);
    merged.Add(std::move(part));
  }
  tally.AddGaps(merged);
  return merged;
}

}  // namespace shardcheck
