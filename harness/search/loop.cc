#include "harness/search/loop.h"

#include "harness/core/base/interrupt.h"

namespace shardcheck {

void RunTurns(Trial& trial, Strategy& strategy) {
  while (const std::optional<Turn> turn = strategy.Next()) {
    ThrowIfInterrupted();
    Attempt attempt = turn->avoided.empty()
                          ? strategy.Run(trial, *turn)
                          : Attempt{Verdict::Of(Verdict::Outcome::kNotRun, turn->avoided)};
    if (std::optional<Failure> failure = Account(strategy, *turn, std::move(attempt)))
      strategy.Investigate(std::move(*failure));
  }
}

std::optional<Failure> Account(Strategy& strategy, const Turn& turn, Attempt attempt) {
  const Verdict& verdict = attempt.verdict;
  if (verdict.outcome == Verdict::Outcome::kNotRun) ++turn.result.not_run[verdict.reason];
  const Lesson lesson = strategy.Observe(turn, attempt);
  if (verdict.compared() && lesson != Lesson::kVoid)
    turn.result.tally.Count(attempt.sharded().ranks.empty() ? 0 : turn.test_case.world,
                            attempt.spread);
  if (lesson != Lesson::kNewFailure) return std::nullopt;
  return Failure{turn.test_case, turn.test_case, std::move(attempt), turn.golden};
}

}  // namespace shardcheck
