#include "harness/run/session.h"

#include <algorithm>

#include "harness/core/base/embedded.h"
#include "harness/core/base/process.h"
#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "harness/report/artifacts.h"
#include "harness/run/shelf.h"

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
  Names chosen = target.subjects.empty() ? names : Names();
  for (const std::string& glob : target.subjects) {
    const auto matches = [&](const std::string& name) {
      return Contains(names, glob) ? name == glob : MatchesAny({glob}, name);
    };
    if (std::ranges::none_of(names, matches)) {
      throw BadImport(fmt::format("{} has no subject '{}'; it has {}", target.file.string(), glob,
                                  Join(names, ", ")));
    }
    for (const std::string& name : names) {
      if (matches(name) && !Contains(chosen, name)) chosen.push_back(name);
    }
  }
  for (const std::string& name : chosen) {
    const auto index = std::ranges::find(names, name) - names.begin();
    subjects.push_back(DecodeSubject(target.file, descriptions.at(index)));
    Decoding(target.file.string() + "::" + name, "subject", [&] {
      for (const std::string& property : subjects.back().properties.value_or(Names()))
        FindProperty(property);
    });
  }
  return subjects;
}

}  // namespace

Session::Session(const Request& request, Terminal& terminal, Job& job)
    : request_(request),
      terminal_(terminal),
      job_(job),
      worlds_(WorldsOf(request)),
      known_(LoadKnownBugs(request.known)) {
  ValidateBackend(request);
  if (request.command != Command::kGoldenRecord)
    RequireWritable(fs::path(request.out) / "case.json");
  job_.report.seed = request.seed();
}

OpenTarget Session::Open(const Target& target) {
  terminal_.ShowProgress((IsCompiled(target.file) ? "starting " : "importing torch and ") +
                         target.file.string());
  if (request_.cluster && IsCompiled(target.file)) {
    throw BadInput("--cluster takes Python files; start a C++ suite with torchrun itself");
  }
  if (request_.cluster && cluster_ == nullptr) {
    cluster_ = std::make_unique<Cluster>(ReadLaunch(), ChoosePython(request_.python));
  }
  OpenTarget open;
  open.pool =
      OpenPool(ChoosePython(request_.python), target.file, request_.timeout(), cluster_.get());
  open.subjects = SelectSubjects(target, open.pool->introduction().at("subjects"));
  for (Subject& subject : open.subjects) {
    subject.counts_memory |= request_.memory;
    subject.generated = HoldsGeneratedModels(target.file);
  }
  if (job_.report.environment.empty()) Adopt(*open.pool);
  open.pool->Use(backend_);
  Deal(open.subjects);
  for (const Subject& subject : open.subjects) {
    if (!subject.about.empty())
      terminal_.Print(Printable(fmt::format("{}: {}\n", subject.name, subject.about)));
  }
  return open;
}

void Session::Deal(const std::vector<Subject>& subjects) {
  const RunnerShard shard = request_.share();
  others_checks_.clear();
  for (const Subject& subject : subjects) {
    for (const Property* property : PropertiesOf(request_)) {
      if (property->AppliesTo(subject) &&
          (request_.first_turn + checks_dealt_++) % shard.count != shard.index - 1) {
        others_checks_.emplace(subject.name, property->name);
      }
    }
  }
}

void Session::Adopt(Pool& pool) {
  Json& environment = job_.report.environment = pool.introduction().at("environment");
  backend_ = ChooseBackend(request_, environment);
  MarkFixed(known_, environment.at("torch").get<std::string>());
  environment.update({{"ranks", backend_.ranks}, {"device", backend_.device}});
  terminal_.Print(Printable(fmt::format(
      "torch {}, {} on {}, seed {}\n", environment.at("torch").get<std::string>(), backend_.ranks,
      backend_.ranks == "fake" ? "meta" : backend_.device, request_.seed())));
  if (backend_.ranks == "fake") {
    environment["device"] = "meta";
    job_.report.skipped.emplace_back(kFakeRanksGap);
  }
  const int machines = cluster_ != nullptr ? cluster_->machines() : 1;
  environment["machines"] = machines;
  const int gpus = backend_.gpus * machines;
  if (backend_.ranks != "nccl" || worlds_.back() <= gpus) return;
  const auto first_dropped = std::upper_bound(worlds_.begin(), worlds_.end(), gpus);
  const std::vector<int> dropped(first_dropped, worlds_.end());
  worlds_.erase(first_dropped, worlds_.end());
  const std::string reason = fmt::format("{}: NCCL needs a GPU for each rank, and torch sees {}",
                                         Numbered("world size", dropped), gpus);
  if (worlds_.empty()) throw Unavailable(reason);
  environment["unavailable_worlds"] = dropped;
  job_.report.skipped.push_back(reason);
  terminal_.Print(RenderLines({{"not run", reason}}));
}

bool Session::Check(const Subject& subject, Trial& trial, const std::string& property,
                    const std::function<void(Search&)>& work) {
  if (others_checks_.contains({subject.name, property})) {
    job_.left_to_other_shards.emplace(subject.name, property);
    return true;
  }
  PropertyResult& result = job_.results.emplace_back();
  result.subject = subject.name;
  result.file = subject.file;
  result.property = property;
  const Progress progress = [&](std::string_view activity) {
    terminal_.ShowProgress(fmt::format("{} · {}: {}", subject.name, property, activity));
  };
  Foreknowledge foreknowledge = {known_, request_.expected};
  std::erase_if(foreknowledge.expected, [&](const ExpectedFailure& failure) {
    return failure.subject != subject.name || failure.property != property;
  });
  const Clock::time_point start = Clock::now();
  std::exception_ptr ending;
  try {
    Search search(trial, foreknowledge, progress, result);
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
  context.tolerances = request_.tolerances;
  for (std::vector<Failure>* failures : {&result.failures, &result.known}) {
    for (Failure& failure : *failures) {
      try {
        SaveFailure(request_.out, context, failure);
        for (Failure& other : failure.other_symptoms) SaveFailure(request_.out, context, other);
      } catch (const BadInput& error) {
        // The finding matters more than its files.
        terminal_.PrintError(error.what());
        continue;
      }
      failure.replay_command = "shardcheck replay " + ShellWord(failure.case_file.string());
      if (!request_.python.empty())
        failure.replay_command += " --python " + ShellWord(request_.python);
      if (backend_.device == "cuda" && !failure.known && !request_.git_bisect &&
          !IsCompiled(result.file)) {
        failure.on_cpu = RetryOnCpu(failure);
      }
    }
  }
  terminal_.Print(RenderProperty(result, job_.report.environment, terminal_.colour()));
  if (!result.broken.empty() && result.failures.empty()) terminal_.PrintError(RenderBroken(result));
}

std::string Session::RetryOnCpu(const Failure& failure) const {
  const ScratchFolder scratch;
  try {
    const ProcessResult replay =
        RunProcess({OwnExecutable(), "replay", fs::absolute(failure.case_file), "--git-bisect",
                    "--ranks", "gloo", "--device", "cpu", "--python", ChoosePython(request_.python),
                    "--out", scratch.path()});
    if (replay.code == 1)
      return "fails too, so no GPU is needed: replay with --ranks gloo --device cpu";
    return replay.code == 0 ? "passes, so this needs a GPU" : "fails in another way, or cannot run";
  } catch (const Interrupted&) {
    // The findings must still be shown. The next wait throws again.
    return "";
  }
}

void Session::Finish() {
  if (job_.left_all_to_others()) return;
  Tally total;
  for (const PropertyResult& result : job_.results) total.Add(result.tally);
  // Worlds that nobody named may be left out, as long as one of several ranks is left.
  const bool lacks_worlds = job_.report.environment.contains("unavailable_worlds") &&
                            (!request_.worlds.empty() || worlds_.back() == 1);
  if (lacks_worlds && total.split == 0) {
    job_.report.gaps.emplace_back(
        "NCCL could not have all the world sizes, and no case split a tensor; with one GPU, give "
        "--world 1, or --ranks gloo --device cuda");
  }
  for (std::string& unmet : request_.requirements.Unmet(backend_, total)) {
    job_.report.gaps.push_back(std::move(unmet));
  }
}

uint64_t SeedFor(const Request& request, const Subject& subject, const Property& property) {
  return MixSeed(MixSeed(request.seed(), subject.name),
                 property.draws_like.empty() ? property.name : property.draws_like);
}

}  // namespace shardcheck
