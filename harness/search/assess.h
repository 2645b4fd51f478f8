#pragma once

#include "harness/search/trial.h"

namespace shardcheck {

// Judges the worlds of one attempt in turn, and leaves the verdict in it.
class Assessment {
 public:
  // `folder` is where the ranks write. The references must outlive the assessment.
  Assessment(const Setting& setting, const fs::path& folder, Attempt& attempt);

  // Judges the attempt's last world, which was given `steps`. Returns whether it finished and
  // agrees.
  bool JudgeWorld(const Steps& steps);

 private:
  // Notes the buffers that mixed precision rounds, and loosens their tolerances.
  void AllowNarrowed();
  // Makes each check whose report every rank got to. Returns whether all agree.
  bool MakeChecks(const Steps& steps);
  // Takes `verdict`, and keeps the notes so far.
  void Conclude(Verdict verdict);

  const Setting& setting_;
  const fs::path& folder_;
  Attempt& attempt_;
  std::set<std::string> narrowed_;
};

}  // namespace shardcheck
