#include "harness/cli/session.h"

#include <algorithm>

#include "harness/base/text.h"
#include "harness/report/artifacts.h"
#include "harness/tensor/values.h"

namespace shardcheck {
namespace {

std::vector<Subject> SelectSubjects(const Target& target, const Json& descriptions) {
  Names names;
  for (const Json& description : descriptions) names.push_back(description.at("name"));
  if (names.empty() && IsCompiled(target.file)) {
    throw BadImport(target.file.string() + " has no subject; define one with SHARDCHECK_SUBJECT");
  }
  if (names.empty()) {
    throw BadImport(
        fmt::format("{} has no subject; decorate a function that builds a model with "
                    "@shardcheck.subject()",
                    target.file.string()));
  }
  std::vector<Subject> subjects;
  for (const std::string& name : target.subjects.empty() ? names : target.subjects) {
    const auto found = std::find(names.begin(), names.end(), name);
    if (found == names.end()) {
      throw BadImport(fmt::format("{} has no subject '{}'; it has {}", target.file.string(), name,
                                  Join(names, ", ")));
    }
    subjects.push_back(DecodeSubject(target.file, descriptions.at(found - names.begin())));
  }
  return subjects;
}

}  // namespace

Session::Session(const Options& options, Terminal& terminal, RunResult& run)
    : options_(options),
      terminal_(terminal),
      run_(run),
      requirements_(options.requirements),
      worlds_(ParseWorlds(options.worlds)),
      known_(LoadKnownBugs(options.known)) {
  ValidateBackendOptions(options);
  for (const std::string& rule : options.tolerances)
    tolerances_.push_back(ParseToleranceRule(rule));
  if (options.command != Command::kGoldenRecord)
    RequireWritable(fs::path(options.out) / "case.json");
  run_.seed = options.seed;
}

OpenTarget Session::Open(const Target& target) {
  terminal_.ShowProgress((IsCompiled(target.file) ? "starting " : "importing torch and ") +
                         target.file.string());
  OpenTarget open;
  open.pool = std::make_unique<Pool>(ChoosePython(options_.python), target.file,
                                     Seconds(options_.timeout_seconds));
  open.subjects = SelectSubjects(target, open.pool->introduction().at("subjects"));
  if (run_.environment.empty()) Adopt(*open.pool);
  open.pool->Use(backend_);
  return open;
}

void Session::Adopt(Pool& pool) {
  run_.environment = pool.introduction().at("environment");
  backend_ = ChooseBackend(options_, requirements_, run_.environment);
  run_.environment.update({{"ranks", backend_.ranks}, {"device", backend_.device}});
  terminal_.Print(Printable(fmt::format("torch {}, {} on {}, seed {}\n",
                                        run_.environment.at("torch").get<std::string>(),
                                        backend_.ranks, backend_.device, options_.seed)));
  if (backend_.ranks != "nccl" || worlds_.back() <= backend_.gpus) return;
  const auto first_dropped = std::upper_bound(worlds_.begin(), worlds_.end(), backend_.gpus);
  const std::vector<int> dropped(first_dropped, worlds_.end());
  worlds_.erase(first_dropped, worlds_.end());
  const std::string reason = fmt::format("{}: NCCL needs a GPU for each rank, and torch sees {}",
                                         Numbered("world size", dropped), backend_.gpus);
  if (worlds_.empty()) throw Unavailable(reason);
  run_.environment["unavailable_worlds"] = dropped;
  terminal_.Print(RenderLines({{"not run", reason}}));
}

bool Session::Check(const Subject& subject, Trial& trial, const std::string& property,
                    const std::function<void(Search&)>& work) {
  PropertyResult& result = run_.properties.emplace_back();
  result.subject = subject.name;
  result.file = subject.file;
  result.property = property;
  const Progress progress = [&](std::string_view activity) {
    terminal_.ShowProgress(fmt::format("{} · {}: {}", subject.name, property, activity));
  };
  const Clock::time_point start = Clock::now();
  std::exception_ptr ending;
  try {
    Search search(trial, known_, progress, result);
    work(search);
  } catch (...) {
    ending = std::current_exception();
  }
  result.seconds = Since(start).count();
  Conclude(result);
  if (ending) std::rethrow_exception(ending);
  return result.broken.empty() || !result.failures.empty();
}

void Session::Conclude(PropertyResult& result) {
  SavedCase context;
  context.subject_file = result.file;
  context.subject = result.subject;
  context.ranks = backend_.ranks;
  context.device = backend_.device;
  context.tolerances = tolerances_;
  for (std::vector<Failure>* failures : {&result.failures, &result.known}) {
    for (Failure& failure : *failures) {
      try {
        SaveFailure(options_.out, context, failure);
      } catch (const BadInput& error) {
        // The finding matters more than its files.
        terminal_.PrintError(error.what());
        continue;
      }
      failure.replay_command = "shardcheck replay " + ShellWord(failure.case_file.string());
      if (!options_.python.empty())
        failure.replay_command += " --python " + ShellWord(options_.python);
    }
  }
  terminal_.Print(RenderProperty(result, run_.environment, terminal_.colour()));
  if (!result.broken.empty() && result.failures.empty()) terminal_.PrintError(RenderBroken(result));
}

void Session::AddTolerances(const std::vector<ToleranceRule>& rules) {
  tolerances_.insert(tolerances_.end(), rules.begin(), rules.end());
}

void Session::Finish() {
  for (std::string& unmet : requirements_.Unmet(backend_, run_.Total())) {
    run_.obstacles.push_back(std::move(unmet));
  }
}

uint64_t SeedFor(const Options& options, const Subject& subject, const Property& property) {
  return MixSeed(MixSeed(options.seed, subject.name), property.name);
}

}  // namespace shardcheck
