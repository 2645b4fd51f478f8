#include "harness/hunt/hunt.h"

#include <limits>

#include "harness/base/embedded.h"
#include "harness/base/text.h"
#include "harness/cli/commands.h"
#include "harness/cli/session.h"

namespace shardcheck {
namespace {

constexpr double kHuntSecondsDefault = 300;

HuntBudget HuntBudgetFor(const Options& options, Clock::time_point start) {
  const double seconds =
      options.time_seconds.value_or(options.cases ? HUGE_VAL : kHuntSecondsDefault);
  return {start, Seconds(seconds), options.cases.value_or(std::numeric_limits<int>::max())};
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

void HuntPyTorch(const Options& options, Terminal& terminal, RunResult& run, Json& additions) {
  const Clock::time_point start = Clock::now();
  if (options.ranks == "fake")
    throw BadInput("the hunt compares values, which fake ranks do not have");
  std::vector<const Property*> properties = ParseProperties(options.properties);
  Session session(options, terminal, run);
  // Saved cases name their subject's file, so it stays beside them.
  const fs::path file = fs::path(options.out) / fs::path(kGeneratedModels).filename();
  WriteFile(file, EmbeddedFiles().at(kGeneratedModels));
  OpenTarget open = session.Open({file, {}});
  Subject& subject = open.subjects.front();
  subject.generated = true;
  std::erase_if(properties,
                [&](const Property* property) { return !property->AppliesTo(subject); });
  if (properties.empty())
    throw BadInput(fmt::format("the hunt's models give {} nothing to check", options.properties));

  Trial trial(*open.pool, subject, session.tolerances());
  const Progress progress = [&](std::string_view activity) { terminal.ShowProgress(activity); };
  const auto announce = [&](const Failure& failure) {
    terminal.Print(Printable(fmt::format(
        "{:4.0f} s  {}: {}: {}\n", failure.found_after_seconds.value_or(0),
        failure.smallest.property, Headline(failure.kind()), DescribeCase(failure.smallest))));
  };
  Hunt hunt(trial, properties, session.worlds(), progress, announce);
  std::exception_ptr ending;
  try {
    hunt.Run(options.seed, HuntBudgetFor(options, start));
  } catch (...) {
    ending = std::current_exception();
  }
  run.properties = hunt.Results(session.known());
  for (PropertyResult& result : run.properties) session.Conclude(result);
  additions["coverage"] = hunt.coverage().Encode();
  terminal.Print(RenderCoverage(additions["coverage"]));
  if (ending) std::rethrow_exception(ending);
  session.Finish();
}

}  // namespace shardcheck
