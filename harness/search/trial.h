#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "harness/checkpoint/goldens/golden.h"
#include "harness/judge/memory.h"
#include "harness/judge/spread.h"
#include "harness/judge/tensors.h"
#include "harness/search/layouts.h"
#include "harness/search/weights.h"
#include "properties/plan/steps.h"
#include "properties/property.h"

namespace shardcheck {

struct TrialOptions {
  bool fresh = false;
  // Runs a plain model of the same tree in place of the subject's.
  bool control = false;
  // An experiment: gives the single device the checkpoint already cast to the model's dtypes.
  bool cast_first = false;
  // Stops after the single device.
  bool reference_only = false;
  // Supplies the source and the expected values.
  const Golden* golden = nullptr;
  // For a control: the call of PyTorch's that the subject's own load made, which it repeats.
  const HookTrace* call = nullptr;
  // Has the property of a mapping or a trainer look for the cause of its finding.
  bool explains = false;
  // For a control: the finding that it may show too.
  const Finding* sought = nullptr;
};

// Runs cases of one subject, on one device and on ranks, and judges them.
class Trial {
 public:
  // `rules` outrank the subject's own tolerances. Both references must outlive the trial.
  Trial(Executor& executor, const Subject& subject, std::vector<ToleranceRule> rules);

  const Subject& subject() const { return subject_; }

  // The plain model's inventory. Null if no case with this build can run.
  std::shared_ptr<const Inventory> Inventoried(const Build& build);

  // Whether the subject's `where` excludes the case.
  bool Excludes(const Case& test_case);
  // The map of a mapping's load, or of a subject's shard or load. Null if there is none.
  std::shared_ptr<const TraceMap> MapOf(const Case& test_case);

  // A case that comes after others always starts with new processes.
  Attempt Run(const Case& test_case, const TrialOptions& options = {});

  // Where a run shows several findings, the verdict is then one that is not expected. May be null.
  using Expects = std::function<bool(const Case&, const Finding&)>;
  void Expect(Expects is_expected) { is_expected_ = std::move(is_expected); }

  // Adds a case that another trial ran to the history.
  void Remember(const Case& test_case);
  // The latest cases that ran, oldest first.
  const std::deque<Case>& history() const { return history_; }

 private:
  // An inventory, or the verdict that every case with that build gets.
  using Description = std::variant<std::shared_ptr<const Inventory>, Verdict>;

  Lab MakeLab(const TrialOptions& options);
  // Why the subject or its `where` excludes the case's world, or the world that it saves from.
  std::optional<std::string> Exclusion(const Case& test_case);
  Attempt RunMapping(const Case& test_case, const TrialOptions& options);
  Attempt RunTrainer(const Case& test_case, const TrialOptions& options);
  Attempt RunAlone(const Case& test_case, const TrialOptions& options, bool wide);
  Attempt RunOnce(const Case& test_case, const TrialOptions& options, bool wide, bool traces);
  // Why a case that ran counts as not run after all, if it does.
  std::optional<std::string> Excuse(const Case& test_case, const Attempt& attempt);
  // Runs a stage, and leaves out of its reports what the subject ignores.
  Evidence Execute(const Stage& stage, const State& source, bool fresh, Verdict& verdict);
  Description Describe(const Build& build, bool control);
  // Why the case must not run, if anything says so beforehand.
  std::optional<std::string> Screen(const Setting& setting);
  Description DescribeAnew(const Build& build, bool control);
  // Makes the plan, with its source where ranks can read it.
  static Plan Prepare(const Setting& setting);
  void Perform(const Setting& setting, const TrialOptions& options, bool traces, Attempt& attempt);
  // Returns whether the single device refused.
  bool PerformOnOneDevice(const Setting& setting, const TrialOptions& options,
                          const std::vector<ToleranceRule>& rules, Attempt& attempt);
  void PerformOnRanks(const Stage& stage, bool fresh, bool refusing, const StageLayouts& layouts,
                      Attempt& attempt);

  Executor& executor_;
  const Subject& subject_;
  std::vector<ToleranceRule> rules_;
  std::map<std::string, Description> descriptions_;
  std::map<std::string, std::optional<std::string>> exclusions_;
  Layouts layouts_;
  std::deque<Case> history_;
  std::map<std::string, Evidence> shared_runs_;
  Expects is_expected_;
  WeightStore weights_{executor_, subject_};
};

}  // namespace shardcheck
