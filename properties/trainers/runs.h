// Runs a user's trainer, and holds each run to the one that never saved or stopped.
#pragma once

#include "harness/watch/watch.h"
#include "properties/plan/attempt.h"

namespace shardcheck {

// What a leg came to.
struct Ride {
  Evidence evidence;
  FileRecord watched;
};

// The runs of one case.
class TrainerRuns {
 public:
  // The references must outlive this.
  TrainerRuns(const Lab& lab, const Case& test_case);

  const Lab& lab() const { return lab_; }
  const Case& test_case() const { return case_; }
  int steps() const { return lab_.subject.steps; }
  // Where the trainer saves.
  fs::path folder() const { return scratch_ / "checkpoints"; }
  // A folder for our own files, which outlasts `Clear`.
  const fs::path& scratch() const { return scratch_; }
  const Course& course() const { return course_; }

  // Empties the trainer's folder.
  void Clear();

  // Makes the straight run. Returns a verdict that does not agree if the case cannot go on.
  Verdict Begin();
  // A straight run of its own, which does `also` on its way.
  Evidence RunStraight(int world, int until, const std::map<int, Steps>& also, size_t turn = 0);

  // An asynchronous save's file operations wait until the step after it is over.
  Evidence Run(const Leg& leg);
  // The same, unless an earlier case has made that run. Nothing may depend on its files.
  Evidence RunShared(const Leg& leg);
  // Watches the leg's last save, and sets `trap` in it.
  Ride RunWatched(const Leg& leg, std::optional<Trap> trap);

  // Judges what the load returned, each step, and the ending. `ordeal` is what came before the leg.
  Verdict Judge(const Leg& leg, const Evidence& evidence, Ordeal ordeal) const;
  // Only the load and the ending, for a leg of another world size.
  static Verdict JudgeCourse(const Leg& leg, const Evidence& evidence, Ordeal ordeal);

  // A difference is no finding unless straight runs agree with each other, which is tried here.
  Attempt Conclude(Verdict verdict);

 private:
  Steps StepsOf(const Leg& leg, const FileWatch* watch, bool arms) const;
  Evidence Perform(const Leg& leg, const FileWatch* watch = nullptr, bool arms = false);
  std::optional<Finding> FindDeparture(const Evidence& evidence) const;
  Verdict JudgeRepeat();

  const Lab& lab_;
  const Case& case_;
  fs::path scratch_;
  Evidence straight_;
  Evidence last_;
  Course course_;
};

// The report of the step `number`, counted from 1.
std::string StepReport(int number);

// `first` to `last`, both included.
std::vector<int> StepsFrom(int first, int last);
Names Spelled(const std::vector<int>& numbers);

}  // namespace shardcheck
