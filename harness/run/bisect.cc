#include <algorithm>
#include <array>

#include "harness/core/base/process.h"
#include "harness/core/base/text.h"
#include "harness/report/report_json.h"
#include "harness/run/bisect/environments.h"
#include "harness/run/bisect/history.h"
#include "harness/run/commands.h"
#include "harness/run/interpreter.h"

namespace shardcheck {
namespace {

// Interpreters that are already installed cost seconds, so up to this many are all tried.
constexpr size_t kAllTriedMax = 8;
constexpr std::array kBehaviourNames = {"not tried", "agree", "disagree", "untestable"};

// One version, and what the case did under it.
struct Stop {
  std::string name;
  std::string python;
  Behaviour behaviour = Behaviour::kNotTried;
  std::string outcome;
  std::string repro;
  // Of the bisected package. The revision is a commit, or else the tag that a release usually has.
  std::string version;
  std::string commit;
  std::string repository;

  const char* verdict() const { return kBehaviourNames.at(static_cast<size_t>(behaviour)); }
  std::string revision() const {
    return commit.empty() ? "v" + Split(version, '+').front() : commit;
  }
};

std::vector<Stop> ListStops(const BisectRequest& given) {
  const bool installs = !given.versions.empty();
  if (installs == !given.pythons.empty() || (!installs && !given.install.empty())) {
    throw BadInput(
        "bisect needs either --python for each interpreter, or --versions; oldest first");
  }
  if (!given.install.empty() && given.install.find("{version}") == std::string::npos) {
    throw BadInput("--install needs {version} where the version goes");
  }
  std::vector<Stop> stops;
  for (const std::string& name : installs ? given.versions : given.pythons) {
    if (name.empty()) throw BadInput("--versions has an empty entry");
    stops.push_back({name, installs ? "" : name});
    if (installs) continue;
    const ProcessResult started = RunProcess({name, "-S", "-c", ""});
    if (started.code == 127) throw BadInput(started.LastLines(1));
  }
  if (stops.size() < 2) throw BadInput("bisect needs at least two versions, oldest first");
  return stops;
}

// Why a replay came to no verdict, or what it found.
std::string OutcomeIn(const RunReport& report) {
  if (!report.findings.empty()) {
    const ReportedFinding& finding = report.findings.front();
    return fmt::format("{} in {}: {}", finding.kind, finding.stored.value("step", ""),
                       Split(finding.message, '\n').front());
  }
  if (report.error) return Split(*report.error, '\n').front();
  return report.gaps.empty() ? "passes" : report.gaps.front();
}

void ReplayUnder(const Request& request, Stop& stop) {
  const ScratchFolder scratch;
  const fs::path json = scratch.path() / "report.json";
  Names words = {OwnExecutable(),
                 "replay",
                 "--git-bisect",
                 "--python",
                 stop.python,
                 "--json",
                 json,
                 "--out",
                 fs::path(request.out) / "bisect",
                 "--timeout",
                 fmt::format("{}", request.timeout().count())};
  if (!request.ranks.empty()) words.insert(words.end(), {"--ranks", request.ranks});
  if (!request.device.empty()) words.insert(words.end(), {"--device", request.device});
  words.push_back(fs::absolute(request.case_file));
  const ProcessResult replay = RunProcess(words);
  std::error_code ignored;
  if (!fs::exists(json, ignored))
    throw Unavailable("the replay ended with: " + replay.LastLines(1));
  const RunReport report = ReadReport(json);
  stop.outcome = OutcomeIn(report);
  if (replay.code > 127) throw BadInput(stop.outcome);
  if (replay.code > 1) {
    throw Unavailable((report.findings.empty() ? "" : "another failure: ") + stop.outcome);
  }
  stop.behaviour = replay.code == 0 ? Behaviour::kPasses : Behaviour::kFails;
  if (replay.code == 1) stop.repro = report.findings.front().stored.at("repro");
  if (request.bisect.package == "torch") stop.commit = report.environment.value("torch_commit", "");
}

Behaviour TryStop(const Request& request, Terminal& terminal, Stop& stop) {
  const BisectRequest& given = request.bisect;
  try {
    if (stop.python.empty()) {
      terminal.ShowProgress(fmt::format("installing {} {}", given.package, stop.name));
      stop.python =
          ProvideEnvironment({given.package, given.companions, given.index, given.install,
                              ChoosePython(given.base_python),
                              given.cache.empty() ? DefaultCache() : fs::path(given.cache)},
                             stop.name);
    }
    terminal.ShowProgress("replaying under " + stop.name);
    PythonInterpreter interpreter(stop.python);
    stop.version = interpreter.VersionOf(given.package).value_or("");
    stop.repository = interpreter.RepositoryOf(given.package);
    ReplayUnder(request, stop);
  } catch (const Unavailable& error) {
    stop.behaviour = Behaviour::kUntestable;
    stop.outcome = error.what();
  }
  terminal.Print(RenderLines(
      {{stop.name, stop.behaviour == Behaviour::kUntestable ? "cannot be tested: " + stop.outcome
                   : stop.behaviour == Behaviour::kFails    ? "fails"
                                                            : "passes"}}));
  return stop.behaviour;
}

std::string CompareLink(const std::string& package, const Stop& from, const Stop& to) {
  // torch's metadata names its repository only in some releases.
  const std::string repository =
      package == "torch" ? "https://github.com/pytorch/pytorch" : to.repository;
  if (repository.empty() || from.version.empty() || from.revision() == to.revision()) return "";
  return fmt::format("{}/compare/{}...{}", repository, from.revision(), to.revision());
}

// Adds the change to `report`, and returns it as text.
std::string TellChange(const std::string& package, const std::vector<Stop>& stops, Change change,
                       RunReport& report) {
  const Stop& from = stops[change.from];
  const Stop& to = stops[change.to];
  const bool breaks = to.behaviour == Behaviour::kFails;
  const auto describe = [&](const Stop& stop) {
    std::string text = stop.name;
    if (!stop.version.empty() && stop.version != stop.name)
      text += fmt::format(", {} {}", package, stop.version);
    return text + (stop.commit.empty() ? "" : ", commit " + stop.commit) + "\n" + stop.outcome;
  };
  Names between;
  for (size_t i = change.from + 1; i < change.to; ++i) between.push_back(stops[i].name);
  const std::string link = CompareLink(package, from, to);
  const std::string& repro = (breaks ? to : from).repro;
  std::vector<Line> lines = {{breaks ? "last good" : "last bad", describe(from)},
                             {breaks ? "first bad" : "first good", describe(to)},
                             {"untestable", Join(between, ", ")},
                             {"compare", link},
                             {"repro", repro}};
  std::erase_if(lines, [](const Line& line) { return line.text.empty(); });
  report.additions["changes"].push_back({{"from", from.name},
                                         {"to", to.name},
                                         {"becomes", to.verdict()},
                                         {"untestable", between},
                                         {"compare", link},
                                         {"repro", repro}});
  const std::string headline =
      fmt::format("{} between {} and {}", breaks ? "it breaks" : "it is fixed", from.name, to.name);
  report.notes.push_back(link.empty() ? headline : headline + ": " + link);
  return "\n" + OneLine(headline) + "\n" + RenderLines(lines);
}

std::string TellHistory(const std::vector<Stop>& stops, RunReport& report) {
  std::vector<Line> table;
  for (const Stop& stop : stops) {
    table.push_back({stop.name, stop.outcome.empty() ? stop.verdict() : stop.outcome});
    report.additions["versions"].push_back({{"name", stop.name},
                                            {"verdict", stop.verdict()},
                                            {"outcome", stop.outcome},
                                            {"version", stop.version},
                                            {"commit", stop.commit},
                                            {"python", stop.python}});
    if (stop.behaviour == Behaviour::kUntestable)
      report.skipped.push_back(stop.name + ": " + stop.outcome);
  }
  return RenderLines(table);
}

}  // namespace

RunReport BisectCase(const Request& request, Terminal& terminal) {
  const Clock::time_point start = Clock::now();
  ValidateBackend(request);
  RequirePythonCase(request);
  std::vector<Stop> stops;
  RunReport report = {.gated = true, .additions = {{"changes", Json::array()}}};
  try {
    stops = ListStops(request.bisect);
    const bool cheap = request.bisect.versions.empty() && stops.size() <= kAllTriedMax;
    Bisect(stops.size(), cheap || request.bisect.all,
           [&](size_t i) { return TryStop(request, terminal, stops[i]); });
  } catch (const Interrupted& stop) {
    report.gaps.emplace_back(stop.what());
  }

  std::vector<Behaviour> history;
  for (const Stop& stop : stops) history.push_back(stop.behaviour);
  const std::string table = TellHistory(stops, report);
  const std::vector<Change> changes =
      report.gaps.empty() ? FindChanges(history) : std::vector<Change>();
  if (changes.size() > 1) terminal.Print("\nthe history is not monotonic\n" + table);
  for (const Change& change : changes) {
    terminal.Print(TellChange(request.bisect.package, stops, change, report));
  }
  const auto fails = std::count(history.begin(), history.end(), Behaviour::kFails);
  const auto passes = std::count(history.begin(), history.end(), Behaviour::kPasses);
  if (changes.empty() && report.gaps.empty()) {
    report.gaps.emplace_back(
        fails + passes < 2 ? "fewer than two versions could be tested"
        : fails > 0        ? "no change: the case fails under every version that could be tested"
                           : "no change: the case passes under every version that could be tested");
  }
  for (const std::string& gap : report.gaps) terminal.Print("\n" + gap + "\n" + table);
  report.cases.compared = static_cast<int>(fails + passes);
  report.seconds = Since(start).count();
  report.ruling = {fails > 0 ? "disagree" : "unchecked",
                   changes.empty() ? kExitUnchecked : kExitAgree};
  return report;
}

}  // namespace shardcheck
