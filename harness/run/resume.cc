// `shardcheck resume`: a script that is killed and started again leaves what a straight run leaves.

#include <unistd.h>

#include <algorithm>

#include "harness/checkpoint/tools/diff.h"
#include "harness/checkpoint/tools/selection.h"
#include "harness/core/base/text.h"
#include "harness/report/report_json.h"
#include "harness/run/commands.h"
#include "harness/run/script/kills.h"
#include "harness/run/script/launch.h"

namespace shardcheck {
namespace {

constexpr std::string_view kFolderWord = "{dir}";
constexpr int kKillsDefault = 32;
constexpr size_t kLastLines = 6;
// A run after a kill gets --timeout, and so many times what a straight run took.
constexpr int kSlowdownMax = 5;

std::string CommandLineOf(const Request& request) {
  Names quoted;
  for (const std::string& word : request.script) quoted.push_back(ShellWord(word));
  return Join(quoted, " ");
}

std::string DescribeFirst(const CheckpointResult& result) {
  const KeyFinding& first = result.findings.front();
  return first.keys.empty() ? first.message : first.keys.front() + ": " + first.message;
}

// A link that led into the folder still does.
void MoveWithLinks(const fs::path& from, const fs::path& to) {
  fs::rename(from, to);
  for (const FolderEntry& entry : ListEntries(to)) {
    std::error_code no_link;
    const fs::path inside = fs::read_symlink(to / entry.path, no_link).lexically_relative(from);
    if (inside.empty() || *inside.begin() == "..") continue;
    fs::remove(to / entry.path);
    fs::create_symlink(to / inside, to / entry.path);
  }
}

// What a script did after a kill, that a straight run does not.
struct Lapse {
  Code code;
  Names keys;
  Line line;
};

class ScriptCheck {
 public:
  ScriptCheck(const Request& request, Terminal& terminal, RunReport& report);
  ~ScriptCheck() { RemoveFolder(home_); }
  ScriptCheck(const ScriptCheck&) = delete;
  ScriptCheck& operator=(const ScriptCheck&) = delete;

  void Run();

 private:
  struct Restart {
    Interruption interruption;
    std::vector<FolderEntry> left;
    ScriptRun run;
  };

  ScriptRun RunAnew(const std::optional<Trap>& trap = std::nullopt);
  ScriptRun RunStraight();
  // The result against the first straight run's. Throws BadInput if it cannot be read.
  CheckpointResult CompareResult() const;
  void RequireSameResult();
  std::optional<Restart> KillAndRestart(const Operations& operations, const Operations::Kill& kill);
  std::optional<Lapse> Judge(const ScriptRun& run);
  void TryKills(const Operations& operations);
  void Record(const Restart& restart, const Lapse& lapse);

  const Request& request_;
  Terminal& terminal_;
  RunReport& report_;
  std::string command_;
  // The result's path in the folder, and the "::" and prefix that may follow it.
  std::string result_;
  std::string selection_;
  fs::path home_;
  ScriptLaunch launch_;
};

ScriptCheck::ScriptCheck(const Request& request, Terminal& terminal, RunReport& report)
    : request_(request), terminal_(terminal), report_(report), command_(CommandLineOf(request)) {
  std::string compared = request.compared;
  if (compared.starts_with(std::string(kFolderWord) + "/"))
    compared.erase(0, kFolderWord.size() + 1);
  const size_t colons = std::min(compared.rfind("::"), compared.size());
  selection_ = compared.substr(colons);
  const fs::path result = (fs::path(compared.substr(0, colons)) / "").lexically_normal();
  if (result.empty() || result.is_absolute() || *result.begin() == "..")
    throw BadInput(
        fmt::format("--compare takes a path inside {}, not '{}'", kFolderWord, request.compared));
  result_ = result.has_filename() ? result : result.parent_path();

  if (command_.find(kFolderWord) == std::string::npos) {
    throw BadInput(
        fmt::format("the command has no {0}; give the script its folder so, as in: "
                    "shardcheck resume --compare final.pt -- python train.py --out {0}",
                    kFolderWord));
  }
  // Other machines see the working folder sooner than they see this one's temporary files.
  std::string home = fs::absolute(request.out) / "resume-XXXXXX";
  std::error_code ignored;
  fs::create_directories(request.out, ignored);
  if (mkdtemp(home.data()) == nullptr) throw BadInput("cannot make a folder in " + request.out);
  home_ = fs::canonical(home);
  launch_.folder = home_ / "run";
  for (std::string word : request.script) {
    for (size_t at = 0; (at = word.find(kFolderWord, at)) != std::string::npos;
         at += launch_.folder.native().size())
      word.replace(at, kFolderWord.size(), launch_.folder.native());
    launch_.words.push_back(word);
  }
}

ScriptRun ScriptCheck::RunAnew(const std::optional<Trap>& trap) {
  EmptyFolder(launch_.folder);
  return RunScript(launch_, trap);
}

ScriptRun ScriptCheck::RunStraight() {
  terminal_.ShowProgress("running straight through");
  ScriptRun run = RunAnew();
  if (run.timed_out) throw Unavailable("a straight run took far longer than the first");
  if (run.result.code != 0) {
    throw BadInput(fmt::format("{} exits {} although nothing interrupts it:\n{}", command_,
                               run.result.code, run.result.LastLines(kLastLines)));
  }
  if (std::error_code ignored; !fs::exists(launch_.folder / result_, ignored)) {
    throw BadInput(fmt::format("{} leaves no {} in {}; it leaves:\n{}", command_, result_,
                               kFolderWord, Describe(ListEntries(launch_.folder))));
  }
  return run;
}

CheckpointResult ScriptCheck::CompareResult() const {
  const auto open = [&](const fs::path& folder) {
    Checkpoint checkpoint = OpenSelected((folder / result_).string() + selection_, {false, true});
    FilterKeys({request_.checkpoint.include, request_.checkpoint.exclude,
                request_.checkpoint.tensors_only},
               checkpoint);
    return checkpoint;
  };
  CheckpointResult result;
  Diff(
      open(home_ / "straight"), open(launch_.folder), {}, [](auto...) {}, result);
  return result;
}

void ScriptCheck::RequireSameResult() {
  const CheckpointResult result = CompareResult();
  if (!result.findings.empty()) {
    throw Unavailable(
        fmt::format("two straight runs differ, so no resume can be held to one\n{}\nseed every "
                    "generator in the "
                    "script (torch.manual_seed, numpy.random.seed, random.seed), and leave clocks "
                    "out with --exclude",
                    DescribeFirst(result)));
  }
  for (const LeftOut& key : result.left_out) {
    if (key.blocks)
      throw Unavailable(
          fmt::format("{} of {} cannot be compared: {}", key.key, result_, key.reason));
  }
  if (result.tensors + result.values == 0) throw Unavailable(result_ + " holds nothing to compare");
}

std::optional<ScriptCheck::Restart> ScriptCheck::KillAndRestart(const Operations& operations,
                                                                const Operations::Kill& kill) {
  const std::optional<Interruption> interruption =
      RunAnew(operations.TrapOf(kill)).watched.interruption;
  if (!interruption) return std::nullopt;
  return Restart{*interruption, ListEntries(launch_.folder), RunScript(launch_)};
}

std::optional<Lapse> ScriptCheck::Judge(const ScriptRun& run) {
  if (run.timed_out) {
    return Lapse{
        Code::kStalled,
        {},
        {"started again", fmt::format("it has not ended after {:.0f} s:\n{}", run.duration.count(),
                                      run.result.LastLines(kLastLines))}};
  }
  if (run.result.code != 0) {
    return Lapse{run.result.code > 128 ? Code::kCrashed : Code::kRaised,
                 {},
                 {"started again", fmt::format("it exits {}:\n{}", run.result.code,
                                               run.result.LastLines(kLastLines))}};
  }
  CheckpointResult result;
  try {
    result = CompareResult();
  } catch (const BadInput& error) {
    return Lapse{Code::kFilesDamaged, {}, {"its result", error.what()}};
  }
  if (result.findings.empty()) return std::nullopt;
  Lapse lapse = {Code::kResumeDiffers, {}, {"its result", DescribeFirst(result)}};
  for (const KeyFinding& finding : result.findings)
    lapse.keys.insert(lapse.keys.end(), finding.keys.begin(), finding.keys.end());
  if (lapse.keys.size() > 1)
    lapse.line.text += "\nalso " + QuotedFew({lapse.keys.begin() + 1, lapse.keys.end()});
  return lapse;
}

void ScriptCheck::Record(const Restart& restart, const Lapse& lapse) {
  for (ReportedFinding& seen : report_.findings) {
    if (seen.code != Name(lapse.code)) continue;
    seen.stored["hits"] = seen.stored["hits"].get<int>() + 1;
    return;
  }
  const fs::path log = fs::path(request_.out) / fmt::format("resume-{}.log", Name(lapse.code));
  WriteFile(log, restart.run.result.output);
  const std::vector<Line> lines = {
      {"interrupted",
       launch_.sight == Sight::kCalls
           ? Describe(restart.interruption, false)
           : "the command is ended soon after " + Describe(restart.interruption.operation)},
      {"left", Describe(restart.left)},
      lapse.line};
  Json entry = {{"subject", command_},
                {"property", "resume"},
                {"kind", Name(KindOf(lapse.code))},
                {"code", Name(lapse.code)},
                {"keys", lapse.keys},
                {"ranks", Json::array()},
                {"message", JoinLines(lines)},
                {"hits", 1},
                {"log", log.string()}};
  entry.update(EncodeInterruption(restart.interruption, restart.left));
  entry["interruption"].erase("rank");
  report_.findings.emplace_back(DecodeFinding(entry, ReportedFinding::Status::kFound)).stored =
      entry;
  terminal_.Print(fmt::format("\n{} {}: {}\n{}{}\n", Tinted("FAIL", Tint::kRed, terminal_.colour()),
                              OneLine(command_), Headline(lapse.code), RenderLines(lines),
                              RenderLines({{"log", log.string()}})));
}

void ScriptCheck::TryKills(const Operations& operations) {
  const std::vector<Operations::Kill> kills =
      operations.ChooseKills(result_, request_.cases.value_or(kKillsDefault), request_.seed());
  // The kills after which it went on from a checkpoint, and those after which it did all again.
  std::vector<Operations::Kill> resumed;
  std::vector<std::pair<Operations::Kill, Restart>> repeated;
  for (const Operations::Kill& kill : kills) {
    terminal_.ShowProgress(fmt::format("kill {} of {}", &kill - kills.data() + 1, kills.size()));
    const std::optional<Restart> restart = KillAndRestart(operations, kill);
    if (!restart) continue;
    const std::optional<Lapse> lapse = Judge(restart->run);
    if (lapse && lapse->code == Code::kResumeDiffers && report_.findings.empty()) {
      // Two runs can agree by chance where only a little is left to it.
      RunStraight();
      RequireSameResult();
    }
    ++report_.cases.compared;
    const bool repeats = operations.AreAllIn(restart->run.watched.operations);
    if (lapse) {
      Record(*restart, *lapse);
      if (lapse->code == Code::kStalled) return;
    } else if (repeats) {
      repeated.emplace_back(kill, *restart);
    } else {
      resumed.push_back(kill);
    }
  }
  if (const int64_t landed = report_.cases.compared;
      report_.findings.empty() && 2 * landed < std::ssize(kills)) {
    throw Unavailable(
        fmt::format("only {} of {} kills met their operation; the script's files differ from run "
                    "to run, or change too fast to be seen",
                    landed, kills.size()));
  }
  if (resumed.empty() && report_.findings.empty() && report_.cases.compared > 0) {
    report_.cases = {};
    throw BadInput(fmt::format(
        "{} never saves, or never resumes: even after a kill at its end, it does all again",
        command_));
  }
  // Looks at the folder miss files, so they cannot tell that all were made again.
  if (repeated.empty() || resumed.empty() || launch_.sight != Sight::kCalls) return;
  // To start over is right only while there has been no whole save.
  const auto& [kill, restart] = repeated.back();
  bool had_checkpoint = resumed.front().position < kill.position;
  if (const auto earlier = operations.LikeBefore(resumed.front(), kill.position);
      earlier && !had_checkpoint) {
    const std::optional<Restart> before = KillAndRestart(operations, *earlier);
    had_checkpoint =
        before && !Judge(before->run) && !operations.AreAllIn(before->run.watched.operations);
  }
  if (had_checkpoint) {
    Record(restart,
           {Code::kWrongStep,
            {},
            {"started again",
             "it begins anew, although after an earlier kill it had a checkpoint to go on from"}});
  }
}

void ScriptCheck::Run() {
  if (WhyNoWatch()) launch_.sight = Sight::kLooks;
  ScriptRun first = RunStraight();
  if (first.watched.operations.empty() && launch_.sight == Sight::kCalls) {
    launch_.sight = Sight::kLooks;
    first = RunStraight();
  }
  if (launch_.sight == Sight::kLooks) {
    report_.notes.push_back(
        WhyNoWatch().value_or(
            "the files are written by processes that do not descend from the command") +
        ", so each kill comes soon after a change in the folder, and not at a chosen operation");
    terminal_.Print(RenderLines({{"note", report_.notes.back()}}));
  }
  MoveWithLinks(launch_.folder, home_ / "straight");
  launch_.patience = request_.timeout() + kSlowdownMax * first.duration;
  const std::vector<FileOperation> again = RunStraight().watched.operations;
  // A look may catch a short-lived file once, and never again.
  std::erase_if(first.watched.operations, [&](const FileOperation& one) {
    const auto is_same = [&](const FileOperation& other) {
      return other.kind == one.kind && other.path == one.path;
    };
    return launch_.sight == Sight::kLooks && std::none_of(again.begin(), again.end(), is_same);
  });
  const Operations operations(first.watched.operations, again);
  RequireSameResult();
  TryKills(operations);
}

}  // namespace

void ResumeScript(const Request& request, Terminal& terminal, Job& job) {
  job.report.seed = request.seed();
  const Clock::time_point start = Clock::now();
  ScriptCheck(request, terminal, job.report).Run();
  const Json entry = {{"subject", CommandLineOf(request)}, {"property", "resume"},
                      {"seconds", Since(start).count()},   {"cases", EncodeTally(job.report.cases)},
                      {"not_run", Json::object()},         {"broken", Json::array()},
                      {"inconclusive", Json::array()}};
  job.report.checks.emplace_back(DecodeCheck(entry)).stored = entry;
}

}  // namespace shardcheck
