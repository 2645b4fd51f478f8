#include "harness/cli/command_line.h"

#include "harness/core/base/text.h"
#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

Options ParseLine(const std::string& line) {
  const std::vector<std::string> words = Split(line, ' ');
  std::vector<const char*> argv = {"shardcheck"};
  for (const std::string& word : words) argv.push_back(word.c_str());
  return ParseCommandLine(static_cast<int>(argv.size()), argv.data()).value();
}

TEST(CommandLine, OptionsDoNotSwallowTargets) {
  const Options options =
      ParseLine("run --tolerance *=0,1 a.py --world 2 b.py::x --cases 7 --seed 9");
  EXPECT_EQ(Join(options.targets, " "), "a.py b.py::x");
  EXPECT_EQ(options.cases.value(), 7);
  EXPECT_EQ(options.seed, 9U);
}

TEST(CommandLine, LeadingZerosAreNotOctal) {
  const Options options = ParseLine("run a.py --cases 010 --seed 08");
  EXPECT_EQ(options.cases.value(), 10);
  EXPECT_EQ(options.seed, 8U);
}

TEST(CommandLine, AListGivenTwiceHasBoth) {
  EXPECT_EQ(ParseLine("run a.py --require cuda --require split").requirements, "cuda,split");
}

TEST(CommandLine, EachCommandIsRecognised) {
  EXPECT_EQ(ParseLine("replay case.json --git-bisect").command, Command::kReplay);
  EXPECT_EQ(ParseLine("golden record a.py --dir d").command, Command::kGoldenRecord);
  EXPECT_EQ(ParseLine("golden check a.py --dir d").command, Command::kGoldenCheck);
  EXPECT_EQ(ParseLine("doctor").command, Command::kDoctor);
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
