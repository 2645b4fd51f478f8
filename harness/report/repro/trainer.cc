#include "harness/report/repro/trainer.h"

#include "harness/core/base/text.h"
#include "harness/watch/system_calls.h"

namespace shardcheck {
namespace {

std::string ArgumentsOf(const Leg& leg) {
  return fmt::format("{}, loads={}, until={}, saves={}", leg.world, PythonLiteral(leg.loads),
                     leg.until, PythonLiteral(leg.saves));
}

void DescribeInterruption(const Interruption& interruption, Blanks& blanks) {
  blanks.Set("interrupted");
  blanks.Set("halfway", interruption.written > 0);
  blanks.Set(MisfortuneNames().at(static_cast<size_t>(interruption.misfortune)));
  blanks.values["victim"] = std::to_string(interruption.operation.rank);
  blanks.values["written"] = std::to_string(interruption.written);
}

}  // namespace

void DescribeTrainer(const Failure& failure, Blanks& blanks) {
  const Course& course = failure.attempt.course;
  const Ordeal& ordeal = failure.finding().ordeal.value();
  const Json filter = DescribeFilter({});
  Names calls;
  for (const Json& call : filter.at("calls"))
    calls.push_back(fmt::format("{}: ({}, {})", Dump(call[0]), Dump(call[1]), Dump(call[2])));
  Names runs;
  for (const Leg& leg : course.legs) runs.push_back("run(" + ArgumentsOf(leg) + ")");
  const bool resizes = ordeal.saved_world > 0;
  const int until = resizes ? course.legs.back().until : course.steps;
  blanks.Set("trainer");
  blanks.Set("resizes", resizes);
  blanks.Set("asynchronous", course.asynchronous && !ordeal.interruption);
  blanks.values.insert(
      {{"calls", "{" + Join(calls, ", ") + "}"},
       {"seccomp", Dump(filter.at("number"))},
       {"seccomp_flags", Dump(filter.at("flags").back())},
       {"straight", ArgumentsOf({.world = failure.smallest.world, .until = until})},
       {"legs", Join(runs, " and ")},
       {"saving", ArgumentsOf(course.legs.front())},
       {"recovering", ArgumentsOf(course.legs.back())},
       {"victim", "0"}});
  if (ordeal.interruption) DescribeInterruption(*ordeal.interruption, blanks);
}

}  // namespace shardcheck
