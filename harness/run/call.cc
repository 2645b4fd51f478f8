#include "harness/core/base/text.h"
#include "harness/judge/endings.h"
#include "harness/run/commands.h"
#include "harness/run/shelf.h"

namespace shardcheck {
namespace {

// Why the test skipped itself, if every rank that ended did so.
std::optional<std::string> SkipReason(const Evidence& evidence) {
  std::optional<std::string> reason;
  for (const RankRecord& record : evidence.ranks) {
    if (record.error_type != "Skipped" && record.error_type != "SkipTest") return std::nullopt;
    reason = record.error_text;
  }
  return reason;
}

}  // namespace

void CallOnRanks(const Request& request, Terminal& terminal, Job& job) {
  ValidateBackend(request);
  const fs::path file = TargetsOf(request).at(0).file;
  const int world = WorldsOf(request).back();
  const std::shared_ptr<Pool> opened =
      OpenPool(ChoosePython(request.python), file, request.timeout());
  Pool& pool = *opened;
  job.report.environment = pool.introduction().at("environment");
  const Backend backend = ChooseBackend(request, job.report.environment);
  if (backend.ranks == "nccl" && world > backend.gpus) {
    throw Unavailable(fmt::format("NCCL needs a GPU for each of {}, and torch sees {}",
                                  Counted(world, "rank"), backend.gpus));
  }
  job.report.environment.update({{"ranks", backend.ranks}, {"device", backend.device}});
  pool.Use(backend);

  const Clock::time_point start = Clock::now();
  Failure failure;
  failure.smallest.world = world;
  failure.smallest.route = kOwn;
  failure.drawn = failure.smallest;
  failure.attempt.stages = {{}, pool.Perform("", world, {{Op::kCall}}, {}, true)};
  // A test may leave anything behind in its ranks.
  pool.Reset();
  const Evidence& evidence = failure.attempt.sharded();
  PropertyResult& result =
      job.results.emplace_back(PropertyResult{request.call_name, file, "call"});
  result.seconds = Since(start).count();
  if (const std::optional<std::string> reason = SkipReason(evidence)) {
    job.report.skipped.push_back(*reason);
  } else if (evidence.end != Evidence::End::kFinished) {
    failure.attempt.verdict = JudgeEnding(evidence);
  }
  const Verdict& verdict = failure.attempt.verdict;
  if (verdict.found() || verdict.agrees()) {
    result.tally = {.compared = 1, .by_world = {{world, 1}}};
  } else {
    result.inconclusive.push_back({failure.smallest, verdict.reason});
  }
  if (verdict.found()) result.failures.push_back(failure);
  terminal.Print(RenderProperty(result, job.report.environment, terminal.colour()));
  for (int rank = 0; rank < world && !verdict.agrees(); ++rank) {
    const std::string& log = evidence.ranks[rank].log;
    if (!log.empty()) terminal.Print(RenderLines({{fmt::format("rank {} printed", rank), log}}));
  }
}

}  // namespace shardcheck
