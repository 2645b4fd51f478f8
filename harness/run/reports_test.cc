#include "harness/run/reports.h"

#include "harness/report/json_report.h"
#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

Json ReportOfLoad(const char* subject, const Tally& tally, const char* device = "cpu") {
  RunResult run;
  run.environment = {{"ranks", "gloo"}, {"device", device}};
  run.properties.push_back({subject, "a.py", "load", tally});
  Json report = EmptyReport();
  AddReport(JsonReport(run), report);
  return report;
}

const Tally kTwoWorlds = {.compared = 3, .split = 2, .by_world = {{1, 1}, {2, 2}}};

Json WithLoadFinding(Json report, const char* kind) {
  report["findings"].push_back({{"subject", "a"}, {"property", "load"}, {"kind", kind}});
  return report;
}

ExitCode ExpectingValues(Json report) {
  const ExpectedFailure failure = {.subject = "a", .property = "load", .kind = "values"};
  EXPECT_TRUE(HasCheckFor(failure, report));
  ApplyExpectedFailure(failure, report);
  return SettleVerdict(report);
}

TEST(ExpectedFailure, PassesTheGateOnlyWhileItFailsAsExpected) {
  const Json passing = ReportOfLoad("a", kTwoWorlds);
  EXPECT_EQ(ExpectingValues(WithLoadFinding(passing, "values")), kExitAgree);
  EXPECT_EQ(ExpectingValues(WithLoadFinding(passing, "crash")), kExitFinding);
  EXPECT_EQ(ExpectingValues(passing), kExitFinding);
  EXPECT_EQ(ExpectingValues(ReportOfLoad("a", {})), kExitUnchecked);
}

TEST(ExpectedFailure, DoesNotExcuseABrokenSubject) {
  Json report = WithLoadFinding(ReportOfLoad("a", kTwoWorlds), "values");
  report["checks"][0]["broken"].push_back({{"message", "NameError"}});
  ApplyExpectedFailure({.subject = "a", .property = "load"}, report);
  NoteBrokenSubjects(report);
  EXPECT_EQ(SettleVerdict(report), kExitBadInput);
}

std::string LostSince(const Json& baseline, Json report) {
  RequireCoverage(baseline, report);
  return Dump(report["unchecked"]);
}

TEST(Baseline, NamesWhatIsNoLongerChecked) {
  const Json baseline = ReportOfLoad("a", kTwoWorlds, "cuda");
  EXPECT_EQ(LostSince(baseline, baseline), "[]");
  EXPECT_THAT(LostSince(baseline, ReportOfLoad("a", {.compared = 9, .by_world = {{1, 9}}})),
              HasSubstr("gloo on cuda, split tensors, world size 2"));
  Json with_goldens = baseline;
  with_goldens["checks"][0]["goldens"] = "golden";
  EXPECT_THAT(LostSince(with_goldens, baseline), HasSubstr("every case"));
  Json other = ReportOfLoad("b", kTwoWorlds);
  EXPECT_THAT(LostSince(baseline, other),
              HasSubstr("load of a has lost, since the baseline: every case"));
  other["shard"] = {1, 2};
  EXPECT_EQ(LostSince(baseline, other), "[]");
}

TEST(MergeShards, AddsCountsAndMissesNoShard) {
  const ScratchFolder scratch;
  const auto shard = [&](int index, int count) {
    Json report = ReportOfLoad("a", kTwoWorlds);
    report["shard"] = {index, count};
    fs::path path = scratch.path() / fmt::format("{}-{}.json", index, count);
    WriteFile(path, "\xEF\xBB\xBF" + Dump(report) + "\r\n");
    return path;
  };
  Json whole = MergeShards({shard(2, 2), shard(1, 2)});
  EXPECT_EQ(SettleVerdict(whole), kExitAgree);
  EXPECT_EQ(whole["cases"]["by_world"]["2"], 4);
  Json part = MergeShards({shard(1, 2)});
  EXPECT_EQ(SettleVerdict(part), kExitUnchecked);
  EXPECT_REFUSED("again", MergeShards({shard(1, 2), shard(1, 2)}));
  EXPECT_REFUSED("does not belong", MergeShards({shard(1, 2), shard(2, 3)}));
  WriteFile(scratch.path() / "other.json", R"({"format": 1, "checks": [1]})");
  EXPECT_REFUSED("other.json is not a usable report", MergeShards({scratch.path() / "other.json"}));
}

}  // namespace
}  // namespace shardcheck
