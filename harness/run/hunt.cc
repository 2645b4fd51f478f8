#include "harness/search/hunt/hunt.h"

#include <future>
#include <limits>
#include <mutex>

#include "harness/core/base/embedded.h"
#include "harness/core/base/text.h"
#include "harness/run/commands.h"
#include "harness/run/session.h"

namespace shardcheck {
namespace {

constexpr double kHuntSecondsDefault = 300;

// A hunt waits for its ranks in turn and keeps only one core busy, so two run side by side.
struct Lane {
  OpenTarget open;
  std::unique_ptr<Trial> trial;
  std::unique_ptr<Hunt> hunt;
};

// Properties that meet the same faults share a lane, since each lane shrinks what it meets.
std::vector<Names> DealProperties(const std::vector<const Property*>& properties, bool two) {
  std::vector<Names> shares(2);
  for (const Property* property : properties) {
    shares[two && !property->moves_model ? 1 : 0].push_back(property->name);
  }
  std::erase(shares, Names());
  return shares;
}

HuntBudget HuntBudgetFor(const Request& request, Clock::time_point start) {
  const double seconds =
      request.time_seconds.value_or(request.cases ? HUGE_VAL : kHuntSecondsDefault);
  return {start, Seconds(seconds), request.cases.value_or(std::numeric_limits<int>::max())};
}

std::string RenderCoverage(const Json& coverage) {
  return RenderLines(
      {{"covered",
        fmt::format("{} of the {} pairs of {} features that were drawn; the JSON report lists them",
                    coverage.at("pairs").size(),
                    coverage.at("pairs").size() + coverage.at("uncovered").size(),
                    coverage.at("features").size())}});
}

}  // namespace

void HuntPyTorch(const Request& request, Terminal& terminal, Job& job) {
  const Clock::time_point start = Clock::now();
  if (request.ranks == "fake")
    throw BadInput("the hunt compares values, which fake ranks do not have");
  std::vector<const Property*> properties = PropertiesOf(request);
  Session session(request, terminal, job);
  // Saved cases name their subject's file, so it stays beside them.
  const fs::path file = fs::path(request.out) / fs::path(kGeneratedModels).filename();
  WriteFile(file, EmbeddedFiles().at(kGeneratedModels));
  std::list<Lane> lanes;
  const auto open_lane = [&] {
    lanes.push_back({session.Open({file, {}})});
    lanes.back().open.pool->ExpectCompiler();
  };
  open_lane();
  std::erase_if(properties, [&](const Property* property) {
    return !property->AppliesTo(lanes.front().open.subjects.front());
  });
  if (properties.empty())
    throw BadInput(fmt::format("the hunt's models give {} nothing to check",
                               ListProperties(request.properties)));
  // Two worlds on the same GPUs could block each other.
  const std::vector<Names> shares =
      DealProperties(properties, job.report.environment.at("device") == "cpu");
  while (lanes.size() < shares.size()) open_lane();

  std::mutex showing;
  const Progress progress = [&](std::string_view activity) {
    const std::lock_guard lock(showing);
    terminal.ShowProgress(activity);
  };
  const auto announce = [&](const Failure& failure) {
    const std::lock_guard lock(showing);
    terminal.Print(Printable(fmt::format(
        "{:4.0f} s  {}: {}: {}\n", failure.found_after_seconds.value_or(0),
        failure.smallest.property, Headline(failure.kind()), DescribeCase(failure.smallest))));
  };
  const HuntBudget budget = HuntBudgetFor(request, start);
  std::vector<std::future<void>> endings;
  for (Lane& lane : lanes) {
    lane.trial =
        std::make_unique<Trial>(*lane.open.pool, lane.open.subjects.front(), session.tolerances());
    lane.hunt =
        std::make_unique<Hunt>(*lane.trial, properties, session.worlds(), progress, announce);
    endings.push_back(std::async(std::launch::async, &Hunt::Run, lane.hunt.get(),
                                 shares[endings.size()], request.seed(), budget));
  }
  for (const std::future<void>& ending : endings) ending.wait();
  Hunt& hunt = *lanes.front().hunt;
  for (auto other = std::next(lanes.begin()); other != lanes.end(); ++other)
    hunt.Join(*other->hunt);
  job.results = hunt.Results(session.known());
  for (PropertyResult& result : job.results) session.Conclude(result);
  const Json& coverage = job.report.additions["coverage"] = hunt.coverage().Encode();
  terminal.Print(RenderCoverage(coverage));
  for (std::future<void>& ending : endings) ending.get();
  session.Finish();
}

}  // namespace shardcheck
