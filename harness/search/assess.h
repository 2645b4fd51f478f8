#pragma once

#include "harness/search/trial.h"

namespace shardcheck {

// Judges the stages of one attempt in turn, and leaves the verdict in it.
class Assessment {
 public:
  // `folder` is where the ranks write. The references must outlive the assessment.
  Assessment(const Setting& setting, const std::vector<ToleranceRule>& rules,
             const fs::path& folder, Attempt& attempt);

  // Whether one device's results must be met bit for bit. Requires that it has run.
  bool OnlyMovesValues() const;

  // Judges the stage that ran last, which is not one device's. Returns whether it finished and
  // agrees.
  bool JudgeStage();

 private:
  // Whether the check is of the last stage, and every rank got past the step that it reads.
  bool IsDue(const Check& check) const;
  Tolerances TolerancesOf(const Check& check, const Evidence& expected) const;
  // Makes the checks that are due. Returns whether all agree.
  bool MakeChecks();
  // Takes `verdict`, and keeps the notes so far.
  void Conclude(Verdict verdict);

  const Setting& setting_;
  const std::vector<ToleranceRule>& rules_;
  const fs::path& folder_;
  Attempt& attempt_;
  // The buffers that mixed precision rounds, and by how much.
  Tolerances narrowed_;
};

}  // namespace shardcheck
