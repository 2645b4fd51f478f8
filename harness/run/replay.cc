#include <algorithm>

#include "harness/report/saved_case.h"
#include "harness/run/commands.h"
#include "harness/run/named_target.h"
#include "harness/run/session.h"

namespace shardcheck {
namespace {

constexpr int kFlakyTries = 16;
constexpr int kBisectSkip = 125;

SavedCase ReadGivenCase(const Request& request) {
  const fs::path path = request.case_file;
  std::error_code ignored;
  return ReadSavedCase(fs::is_directory(path, ignored) ? path / "case.json" : path);
}

// A fix may give the subject a hook of its own, or take one away.
Case FollowEdits(Case test_case, const Domain& domain) {
  const std::string& shard = domain.subject().shards.front();
  if ((test_case.shard == kOwn) != (shard == kOwn)) {
    test_case.shard = shard;
    test_case.stacks = RootStack(shard);
  }
  const std::string& route = domain.routes().front();
  if ((test_case.route == kOwn) != (route == kOwn)) test_case.route = route;
  for (Case& earlier : test_case.after) {
    const Property& property = FindProperty(earlier.property);
    if (property.AppliesTo(domain.subject()))
      earlier = FollowEdits(earlier, Domain(domain.subject(), property, domain.worlds()));
  }
  return test_case;
}

std::shared_ptr<const Golden> FindGolden(const SavedCase& saved) {
  if (saved.golden.empty()) return nullptr;
  const fs::path manifest = saved.golden.parent_path() / "manifest.json";
  // By its case and not its file, so that a golden that was recorded again is found too.
  for (Golden& golden : ReadGoldens(manifest)) {
    const Case& recorded = golden.test_case;
    if (recorded.property == saved.test_case.property && recorded.model == saved.test_case.model &&
        recorded.saved == saved.test_case.saved) {
      return std::make_shared<const Golden>(std::move(golden));
    }
  }
  throw BadInput(fmt::format("{} no longer has a golden for this case", manifest.string()));
}

// Why a case of the domain's subject and property can no longer be run, if it cannot.
std::optional<std::string> WhyStale(const SavedCase& saved, const Domain& domain) {
  const Subject& subject = domain.subject();
  const Json& params = saved.test_case.model.params;
  const auto is_given = [&](const Parameter& parameter) { return params.contains(parameter.name); };
  std::error_code ignored;
  if (!fs::equivalent(saved.subject_file, subject.file, ignored) &&
      !AreOfOneNamedTarget(saved.subject_file, subject.file)) {
    return "it is of " + saved.subject_file.string();
  }
  if (saved.test_case.world > domain.worlds().back()) return "it needs more ranks than are drawn";
  if (params.size() != subject.params.size() ||
      !std::all_of(subject.params.begin(), subject.params.end(), is_given)) {
    return "the subject now has other parameters";
  }
  return std::nullopt;
}

// The findings' folders in `out`, and those and any JSON file in the suite's own folder.
std::set<fs::path> SavedCaseFiles(const Request& request) {
  std::set<fs::path> files;
  std::error_code ignored;
  for (const std::string* folder : {&request.saved_folder, &request.out}) {
    for (const auto& entry : fs::directory_iterator(*folder, ignored)) {
      const bool is_case = folder != &request.out && entry.path().extension() == ".json";
      const fs::path file = is_case ? entry.path() : entry.path() / "case.json";
      if (fs::exists(file, ignored)) files.insert(fs::proximate(file));
    }
  }
  return files;
}

}  // namespace

void RequirePythonCase(const Request& request) {
  const SavedCase saved = ReadGivenCase(request);
  if (IsCompiled(saved.subject_file)) {
    throw BadInput(request.case_file +
                   " is a C++ subject's, which no interpreter changes; use git bisect");
  }
  ReadFile(saved.subject_file);
}

SavedFailures ReadSavedFailures(const Request& request) {
  SavedFailures failures;
  if (!request.replays_saved) return failures;
  for (const fs::path& file : SavedCaseFiles(request)) failures.emplace(file, ReadSavedCase(file));
  return failures;
}

void ReplaySavedFailures(const SavedFailures& failures, Session& session, const Domain& domain,
                         Search& search) {
  for (const auto& [file, saved] : failures) {
    // A golden's case runs with the goldens.
    if (saved.subject != domain.subject().name ||
        saved.test_case.property != domain.property().name || !saved.golden.empty()) {
      continue;
    }
    if (const std::optional<std::string> reason = WhyStale(saved, domain)) {
      session.job().report.skipped.push_back(
          fmt::format("the saved case {}: {}", file.string(), *reason));
      continue;
    }
    search.Replay(domain, FollowEdits(saved.test_case, domain), saved.flaky ? kFlakyTries : 1,
                  nullptr);
  }
}

void ReplayCase(const Request& request, Terminal& terminal, Job& job) {
  SavedCase saved = ReadGivenCase(request);
  // A program that replays a case by itself stands in for the one that the case names.
  if (!request.targets.empty()) saved.subject_file = request.targets.front();
  const std::shared_ptr<const Golden> golden = FindGolden(saved);
  Request replay = request;
  if (replay.ranks.empty() && replay.device.empty()) {
    replay.ranks = saved.ranks;
    replay.device = saved.device;
  }
  // Whoever replays a case wants to see it fail, whoever's bug it is.
  if (replay.known.empty()) replay.known = "none";
  replay.worlds = {saved.test_case.world};
  replay.tolerances.insert(replay.tolerances.end(), saved.tolerances.begin(),
                           saved.tolerances.end());
  Session session(replay, terminal, job);
  if (std::error_code ignored; !fs::exists(saved.subject_file, ignored)) {
    throw BadImport(fmt::format("{} needs the subject's file {}, which is not there",
                                request.case_file, saved.subject_file.string()));
  }
  const OpenTarget open = session.Open({saved.subject_file, {saved.subject}});
  const Subject& subject = open.subjects.front();
  const Property& property = FindProperty(saved.test_case.property);
  if (subject.is_trainer() != (property.check_trainer != nullptr)) {
    throw BadInput(fmt::format("{} checks {}, but {}::{} is {} trainer", request.case_file,
                               property.name, subject.file.string(), subject.name,
                               subject.is_trainer() ? "a" : "no"));
  }
  if (property.Routes(subject).empty()) {
    throw BadInput(fmt::format("{} checks {}, but {}::{} has no {}", request.case_file,
                               property.name, subject.file.string(), subject.name,
                               property.loads ? "outputs" : "save"));
  }
  const Domain domain(subject, property, session.worlds());
  Trial trial(*open.pool, subject, session.tolerances());
  session.Check(subject, trial, saved.test_case.property, [&](Search& search) {
    search.Replay(domain, FollowEdits(saved.test_case, domain), saved.flaky ? kFlakyTries : 1,
                  golden);
  });
  session.Finish();
}

int BisectExit(const Request& request, const Job& job) {
  if (job.aborts) return kBisectAbort;
  const int exit = job.report.conclusion().exit;
  if (exit == kExitAgree) return 0;
  if (exit != kExitFinding) return kBisectSkip;
  // Functions are renamed over a history, so the innermost frame is not part of the likeness.
  const SavedCase saved = ReadGivenCase(request);
  const Finding& finding = job.results.front().failures.front().finding();
  const bool same = Name(finding.kind()) == saved.kind && finding.step == saved.step &&
                    finding.error_type == saved.error_type;
  return same ? 1 : kBisectSkip;
}

}  // namespace shardcheck
