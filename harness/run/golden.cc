#include <algorithm>

#include "harness/core/base/embedded.h"
#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "harness/run/commands.h"
#include "harness/run/session.h"
#include "harness/search/draw.h"

namespace shardcheck {
namespace {

constexpr int kGoldensDefault = 10;
// Draws for each golden wanted, before a small space is taken to be used up.
constexpr int kDrawsPerGolden = 50;

std::vector<const Property*> PropertiesWithValues(const Request& request) {
  std::vector<const Property*> properties = PropertiesOf(request);
  std::erase_if(properties, [](const Property* property) { return property->result.empty(); });
  if (properties.empty())
    throw BadInput(ListProperties(request.properties) +
                   " compares no values, so it has no goldens");
  return properties;
}

// Goldens are kept by subject name, so two subjects of one name would share them.
fs::path ClaimManifest(const Request& request, const Subject& subject,
                       std::set<fs::path>& claimed) {
  fs::path manifest = ManifestPath(request.golden_dir, subject.name);
  if (!claimed.insert(manifest).second) {
    throw BadInput(
        fmt::format("two subjects are called '{}'; give each file its own --dir", subject.name));
  }
  return manifest;
}

State ExpectedState(const Report& result) {
  State state;
  for (const Holding& holding : result.holdings()) {
    if (holding.local) state.push_back({holding.key, *holding.local, ""});
  }
  return state;
}

// Nothing if the subject's `where` excludes the case at every world size.
std::optional<Golden> RecordMaps(Session& session, Trial& trial, const Case& drawn) {
  Golden golden = {drawn};
  for (const int world : session.worlds()) {
    Case test_case = drawn;
    test_case.world = world;
    const Attempt attempt = trial.Run(test_case);
    const Verdict& verdict = attempt.verdict;
    if (verdict.outcome == Verdict::Outcome::kNotRun) continue;
    if (!verdict.agrees()) {
      throw BadInput(fmt::format(
          "no golden of {}::{} can be recorded with world={} {}: {}", trial.subject().file.string(),
          trial.subject().name, world, DescribeBuilds(test_case),
          verdict.found() ? Explain(verdict.finding).message : verdict.reason));
    }
    golden.maps.push_back(*attempt.map);
  }
  return golden.maps.empty() ? std::nullopt : std::optional(golden);
}

// A mapping's goldens are its maps.
bool HasGoldens(const Subject& subject, const Property& property) {
  return property.AppliesTo(subject) && (!subject.is_mapping || &property == &MapProperty());
}

void DrawGoldens(Session& session, Trial& trial, const Property& property,
                 std::vector<Golden>& goldens) {
  const Subject& subject = trial.subject();
  const Request& request = session.request();
  const Domain domain(subject, property, session.worlds());
  const int64_t wanted = request.cases.value_or(kGoldensDefault);
  std::set<Point> drawn;
  for (int64_t draw = 0, made = 0; made < wanted && draw < wanted * kDrawsPerGolden; ++draw) {
    const Case test_case =
        DrawCase(domain, MixSeed(SeedFor(request, subject, property), std::to_string(draw)));
    if (!drawn.insert(domain.PointOf(test_case)).second) continue;
    session.terminal().ShowProgress(
        fmt::format("{} · {}: golden {}", subject.name, property.name, made + 1));
    if (subject.is_mapping) {
      const std::optional<Golden> golden = RecordMaps(session, trial, test_case);
      if (golden) goldens.push_back(*golden);
      made += golden ? 1 : 0;
      continue;
    }
    const Attempt attempt = trial.Run(test_case, {.reference_only = true});
    const Verdict& verdict = attempt.verdict;
    if (verdict.outcome == Verdict::Outcome::kNotRun) continue;
    if (!verdict.agrees()) {
      const std::string message =
          fmt::format("no golden of {}::{} can be recorded with {}: {}", subject.file.string(),
                      subject.name, DescribeBuilds(test_case), verdict.reason);
      if (verdict.outcome == Verdict::Outcome::kBroken) throw BadInput(message);
      throw Unavailable(message);
    }
    const Report& result = attempt.reference().ranks.front().reports.at(property.result);
    goldens.push_back(
        {test_case, attempt.plan.source, ExpectedState(result), session.tolerances(), {}, {}});
    ++made;
  }
}

// The goldens that the request asks for, by property.
std::map<const Property*, std::vector<Golden>> SelectGoldens(const Request& request,
                                                             const Subject& subject,
                                                             const fs::path& manifest) {
  const std::string record = fmt::format("shardcheck golden record {} --dir {}",
                                         ShellWord(subject.file.string() + "::" + subject.name),
                                         ShellWord(request.golden_dir));
  if (std::error_code ignored; !fs::exists(manifest, ignored)) {
    throw BadInput(fmt::format("{} is missing; record it with: {}", manifest.string(), record));
  }
  const std::vector<const Property*> properties = PropertiesWithValues(request);
  std::map<const Property*, std::vector<Golden>> selected;
  for (Golden& golden : ReadGoldens(manifest)) {
    const Property* property = Decoding(manifest, "golden manifest", [&] {
      const Property& named = FindProperty(golden.test_case.property);
      if (named.result.empty()) throw BadInput(named.name + " has no goldens");
      return &named;
    });
    if (std::count(properties.begin(), properties.end(), property) > 0)
      selected[property].push_back(std::move(golden));
  }
  if (request.properties.empty()) return selected;
  for (const Property* property : properties) {
    if (HasGoldens(subject, *property) && !selected.contains(property)) {
      throw BadInput(
          fmt::format("{0} has no golden for {1}; add them with: {2} --property {1} --overwrite",
                      manifest.string(), property->name, record));
    }
  }
  return selected;
}

void CheckProperty(Session& session, Search& search, const Subject& subject,
                   const Property& property, std::vector<Golden>& goldens) {
  SearchBudget budget;
  budget.cases = session.request().cases.value_or(1);
  uint64_t seed = SeedFor(session.request(), subject, property);
  for (Golden& recorded : goldens) {
    const auto golden = std::make_shared<const Golden>(std::move(recorded));
    for (const int world : session.worlds()) {
      if (subject.is_mapping && std::ranges::count(golden->maps, world, &TraceMap::world) == 0)
        continue;
      Domain domain(subject, property, session.worlds());
      domain.Pin(golden->test_case, world);
      search.Explore(domain, seed = MixSeed(seed, "next"), budget, golden);
    }
  }
}

}  // namespace

void RecordGoldens(const Request& request, Terminal& terminal, Job& job) {
  const std::vector<const Property*> properties = PropertiesWithValues(request);
  const std::vector<Target> targets = TargetsOf(request);
  Session session(request, terminal, job);
  std::set<fs::path> claimed;
  // Nothing is written until every subject has been recorded.
  std::vector<std::tuple<fs::path, std::string, std::vector<Golden>>> recordings;
  for (const Target& target : targets) {
    const OpenTarget open = session.Open(target);
    for (const Subject& subject : open.subjects) {
      const fs::path manifest = ClaimManifest(request, subject, claimed);
      RequireWritable(manifest);
      if (fs::exists(manifest) && !request.overwrite) {
        throw BadInput(
            fmt::format("{} exists; give --overwrite to replace its goldens", manifest.string()));
      }
      Trial trial(*open.pool, subject, session.tolerances());
      std::vector<Golden> goldens;
      for (const Property* property : properties) {
        if (HasGoldens(subject, *property)) DrawGoldens(session, trial, *property, goldens);
      }
      if (goldens.empty()) throw Unavailable(fmt::format("{} has no case to record", subject.name));
      recordings.emplace_back(manifest, subject.name, std::move(goldens));
    }
  }
  Json origin = {{"shardcheck", Version()}};
  for (const char* field : {"torch", "torch_commit", "python", "device", "cpu_capability"}) {
    origin[field] = job.report.environment.at(field);
  }
  Json recorded = Json::array();
  for (const auto& [manifest, subject, goldens] : recordings) {
    WriteGoldens(manifest, subject, origin, goldens);
    terminal.Print(Printable(fmt::format(
        "recorded {} in {}\n", Counted(std::ssize(goldens), "golden"), manifest.string())));
    recorded.push_back(
        {{"subject", subject}, {"manifest", manifest.string()}, {"goldens", goldens.size()}});
  }
  job.report.additions["recorded"] = recorded;
}

void CheckGoldens(const Request& request, Terminal& terminal, Job& job) {
  PropertiesWithValues(request);
  const std::vector<Target> targets = TargetsOf(request);
  Session session(request, terminal, job);
  std::set<fs::path> claimed;
  for (const Target& target : targets) {
    const OpenTarget open = session.Open(target);
    for (const Subject& subject : open.subjects) {
      Trial trial(*open.pool, subject, session.tolerances());
      for (auto& entry :
           SelectGoldens(request, subject, ClaimManifest(request, subject, claimed))) {
        if ((entry.first == &MapProperty()) != subject.is_mapping) {
          throw BadInput(fmt::format(
              "the goldens of {} are of another kind of subject; record them again", subject.name));
        }
        if (entry.first->Routes(subject).empty()) {
          terminal.Print(RenderLines({{"not run", fmt::format("the goldens for {}: {} has no save",
                                                              entry.first->name, subject.name)}}));
          continue;
        }
        const auto check = [&](Search& search) {
          CheckProperty(session, search, subject, *entry.first, entry.second);
        };
        if (!session.Check(subject, trial, entry.first->name, check)) break;
      }
    }
  }
  session.Finish();
}

}  // namespace shardcheck
