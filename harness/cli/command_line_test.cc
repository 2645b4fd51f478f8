#include "harness/cli/command_line.h"

#include "harness/core/base/text.h"
#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

CommandLine ParseWholeLine(const std::string& line) {
  const std::vector<std::string> words = Split(line, ' ');
  std::vector<const char*> argv = {"shardcheck"};
  for (const std::string& word : words) argv.push_back(word.c_str());
  return ParseCommandLine(static_cast<int>(argv.size()), argv.data()).value();
}

Request ParseLine(const std::string& line) { return ParseWholeLine(line).request; }

TEST(CommandLine, OptionsDoNotSwallowTargets) {
  const Request request =
      ParseLine("run --tolerance *=0,1 a.py --world 2 b.py::x --cases 7 --seed 9");
  EXPECT_EQ(Join(request.targets, " "), "a.py b.py::x");
  EXPECT_EQ(request.cases.value(), 7);
  EXPECT_EQ(request.seed(), 9U);
}

TEST(CommandLine, LeadingZerosAreNotOctal) {
  const Request request = ParseLine("run a.py --cases 010 --seed 08");
  EXPECT_EQ(request.cases.value(), 10);
  EXPECT_EQ(request.seed(), 8U);
}

TEST(CommandLine, AListGivenTwiceHasBoth) {
  const Request request =
      ParseLine("run a.py --require cuda --world 3 --require split --world 1,2");
  EXPECT_TRUE(request.requirements.Has("cuda") && request.requirements.Has("split"));
  EXPECT_EQ(request.worlds, (std::vector{3, 1, 2}));
}

TEST(CommandLine, AListThatMeansNothingLeavesARequestThatCanReportIt) {
  for (const std::string option :
       {"--world=0", "--world=2x", "--property=lod", "--require=tpu", "--tolerance=1"}) {
    const CommandLine line = ParseWholeLine("run a.py --json r.json " + option);
    EXPECT_TRUE(line.problem) << option;
    EXPECT_EQ(line.request.outputs.json, "r.json");
  }
}

TEST(CommandLine, EachCommandIsRecognised) {
  for (const std::string line :
       {"run a", "hunt", "replay a --git-bisect", "golden record a --dir d",
        "golden check a --dir d", "doctor", "inspect a", "diff a b", "consolidate a b", "bisect a",
        "merge a", "init", "call a --name f --world 2"}) {
    EXPECT_THAT(line, testing::StartsWith(Name(ParseLine(line).command)));
  }
}

TEST(CommandLine, RefusesNumbersThatMeanNothing) {
  for (const std::string option :
       {"--cases=0", "--cases=1.5", "--seed=-1", "--time=nan", "--timeout=inf"}) {
    EXPECT_REFUSED(Split(option, '=')[0], ParseLine("run a.py " + option)) << option;
  }
}

TEST(CommandLine, SaysWhatIsMissingOrUnknown) {
  EXPECT_REFUSED("TARGET", ParseLine("run"));
  EXPECT_REFUSED("record or check", ParseLine("golden"));
  EXPECT_REFUSED("--dir", ParseLine("golden check a.py"));
  EXPECT_REFUSED("--fast", ParseLine("run a.py --fast"));
}

}  // namespace
}  // namespace shardcheck
