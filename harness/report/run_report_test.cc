#include "harness/report/run_report.h"

#include "harness/core/base/text.h"
#include "harness/report/report_json.h"
#include "harness/report/shards.h"
#include "tests/unit/expect.h"
#include "tests/unit/runs.h"

namespace shardcheck {
namespace {

RunReport ReportOfLoad(const char* subject, const Tally& tally, const char* device = "cpu") {
  return ReportOfResults({{subject, "a.py", "load", tally}},
                         {.environment = {{"ranks", "gloo"}, {"device", device}}});
}

const Tally kTwoWorlds = {.compared = 3, .split = 2, .by_world = {{1, 1}, {2, 2}}};

RunReport WithLoadFinding(RunReport report, const char* kind, const char* code = "") {
  report.findings.push_back({.name = {"a", "a.py", "load"}, .kind = kind, .code = code});
  return report;
}

int ExitExpecting(const char* kind, const char* code, RunReport report) {
  const ExpectedFailure failure = {.subject = "a", .property = "load", .kind = kind, .code = code};
  EXPECT_TRUE(report.HasCheckFor(failure));
  report.Expect(failure);
  return report.conclusion().exit;
}

TEST(ExpectedFailure, PassesTheGateOnlyWhileItFailsAsExpected) {
  const RunReport passing = ReportOfLoad("a", kTwoWorlds);
  EXPECT_EQ(ExitExpecting("values", "", WithLoadFinding(passing, "values")), kExitAgree);
  EXPECT_EQ(ExitExpecting("values", "", WithLoadFinding(passing, "crash")), kExitFinding);
  EXPECT_EQ(ExitExpecting("values", "", passing), kExitFinding);
  EXPECT_EQ(ExitExpecting("values", "", ReportOfLoad("a", {})), kExitUnchecked);
}

TEST(ExpectedFailure, WithACodeExcusesNoOtherFindingOfItsKind) {
  const RunReport report = WithLoadFinding(ReportOfLoad("a", kTwoWorlds), "values", "never_loaded");
  EXPECT_EQ(ExitExpecting("", "never_loaded", report), kExitAgree);
  EXPECT_EQ(ExitExpecting("", "wrong_values", report), kExitFinding);
  EXPECT_EQ(ExitExpecting("", "never_loaded", WithLoadFinding(report, "values", "wrong_values")),
            kExitFinding);
}

TEST(ExpectedFailure, OfOneCheckLeavesAnotherAlone) {
  RunReport report = WithLoadFinding(ReportOfLoad("a", kTwoWorlds), "values");
  report.NameChecks("quick", "");
  report.Expect({.subject = "a", .property = "load", .check = "nightly"});
  EXPECT_EQ(report.conclusion().exit, kExitFinding);
  report.Expect({.subject = "a", .property = "load", .check = "quick"});
  EXPECT_EQ(report.conclusion().exit, kExitAgree);
}

TEST(ExpectedFailure, DoesNotExcuseABrokenSubject) {
  RunReport report = WithLoadFinding(ReportOfLoad("a", kTwoWorlds), "values");
  report.checks[0].broken = "NameError";
  report.Expect({.subject = "a", .property = "load"});
  report.RefuseBrokenSubjects();
  EXPECT_EQ(report.conclusion().exit, kExitBadInput);
}

std::string LostSince(const RunReport& baseline, RunReport report) {
  report.RequireCoverage(baseline);
  return Join(report.gaps, "\n");
}

TEST(Baseline, NamesWhatIsNoLongerChecked) {
  const RunReport baseline = ReportOfLoad("a", kTwoWorlds, "cuda");
  EXPECT_EQ(LostSince(baseline, baseline), "");
  EXPECT_THAT(LostSince(baseline, ReportOfLoad("a", {.compared = 9, .by_world = {{1, 9}}})),
              HasSubstr("gloo on cuda, split tensors, world size 2"));
  RunReport with_goldens = baseline;
  with_goldens.NameChecks("", "golden");
  EXPECT_THAT(LostSince(with_goldens, baseline), HasSubstr("every case"));
  RunReport other = ReportOfLoad("b", kTwoWorlds);
  EXPECT_THAT(LostSince(baseline, other),
              HasSubstr("load of a has lost, since the baseline: every case"));
  other.shard = {1, 2};
  EXPECT_EQ(LostSince(baseline, other), "");
}

TEST(MergeShards, AddsCountsAndMissesNoShard) {
  const ScratchFolder scratch;
  const auto shard = [&](int index, int count) {
    RunReport report = ReportOfLoad("a", kTwoWorlds);
    report.shard = {index, count};
    fs::path path = scratch.path() / fmt::format("{}-{}.json", index, count);
    WriteFile(path, "\xEF\xBB\xBF" + ReportJson(report) + "\r\n");
    return path;
  };
  const RunReport whole = MergeShards({shard(2, 2), shard(1, 2)});
  EXPECT_EQ(whole.conclusion().exit, kExitAgree);
  EXPECT_EQ(whole.cases.by_world.at(2), 4);
  EXPECT_EQ(MergeShards({shard(1, 2)}).conclusion().exit, kExitUnchecked);
  EXPECT_REFUSED("again", MergeShards({shard(1, 2), shard(1, 2)}));
  EXPECT_REFUSED("does not belong", MergeShards({shard(1, 2), shard(2, 3)}));
  WriteFile(scratch.path() / "other.json", R"({"format": 1, "checks": [1]})");
  EXPECT_REFUSED("other.json is not a usable report", MergeShards({scratch.path() / "other.json"}));
}

}  // namespace
}  // namespace shardcheck
