#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "harness/search/investigate.h"
#include "harness/search/lookahead.h"
#include "harness/search/loop.h"

namespace shardcheck {

struct SearchBudget {
  int cases = 100;
  // For drawing and running cases. An investigation has its own budget.
  std::optional<Seconds> duration;
  ShrinkBudget shrink;
  // Further trials of the subject, on ranks of their own, which run cases side by side.
  std::vector<Trial*> lanes;
};

// Checks one property of one subject, adding to `result` as it goes.
class Search : private Strategy {
 public:
  // All arguments must outlive the search.
  Search(Trial& trial, const Foreknowledge& foreknowledge, const Progress& progress,
         PropertyResult& result);

  // Draws and runs cases. It goes on after a finding, and steers round those that cost a world.
  // With a `golden`, the domain must be pinned to its case. The last few cases come from `crowded`,
  // if that is given and all others have passed.
  void Explore(const Domain& domain, uint64_t seed, const SearchBudget& budget,
               const std::shared_ptr<const Golden>& golden = nullptr,
               const Domain* crowded = nullptr);

  // Runs one case in a fresh world, up to `tries` times until it fails, and does not shrink it.
  void Replay(const Domain& domain, const Case& test_case, int tries,
              const std::shared_ptr<const Golden>& golden);

  // Whether more cases would only repeat a setback.
  bool ShouldStop() const;

 private:
  // Cases with all of `features` have cost a world `hits` times.
  struct Hazard {
    Features features;
    int hits = 0;
    std::string reason;
  };

  // One call of Explore.
  struct Exploration {
    const Domain* domain = nullptr;
    uint64_t seed = 0;
    SearchBudget budget;
    std::shared_ptr<const Golden> golden;
    const Domain* crowded = nullptr;
    int crowded_left = 0;
    // Whether the turn under way is one of those.
    bool in_crowd = false;
    int64_t draws = 0;
    // The first draw that the lanes have not been told of.
    int64_t unexpected = 0;
    int cases_run = 0;
    // Cases that a known bug cut short. As many as the budget's are made up for.
    int cut_short = 0;
    // Draws in a row that could not be run.
    int barren = 0;
    // What every case so far has said of the subject's globs, and the last to say it.
    std::optional<std::set<std::string>> idle_globs;
    Case last_compared;
    Seconds spent{0};
    Clock::time_point turn_began;
  };

  std::optional<Turn> Next() override;
  Attempt Run(Trial& trial, const Turn& turn) override;
  Lesson Observe(const Turn& turn, const Attempt& attempt) override;
  void Investigate(Failure failure) override;

  // Empty if there is none.
  std::string ReasonToSteer(const Case& test_case);
  // The draw `draw`, as the case after `cases_run` others.
  Case Draw(int64_t draw, int64_t cases_run);
  void ExpectCases();
  // Runs a case that failed in a lane again, with nothing beside it.
  Attempt RunAlone(const Turn& turn, const Attempt& beside);
  Case DrawCrowdedCase(uint64_t seed);
  Lesson RecordFailure(const Turn& turn, const Attempt& attempt);
  void RecordSetback(const Case& test_case, const Attempt& attempt);
  void NoteHazard(const std::string& name, const Case& test_case, const std::string& reason);
  // Two bugs can share a signature, so a case must also nest what the earlier failure needs.
  bool IsLike(const Failure& seen, const Case& test_case, const Finding& finding);
  // Counts the newest failure as a hit of an earlier one that it is like, if there is one.
  bool MergeLast();

  Trial& trial_;
  const Foreknowledge& foreknowledge_;
  const Progress& progress_;
  PropertyResult& result_;
  Exploration exploration_;
  KnownMatcher known_{foreknowledge_.known};
  // Null while cases run one at a time.
  std::unique_ptr<Lookahead> lookahead_;
  // The signatures of findings that lanes gave, and that showed with nothing beside them too.
  std::set<std::string> seen_alone_;
  // Whether a lane ran the turn under way and it failed, and the known bug that it shows.
  bool foreseen_ = false;
  std::optional<KnownMatch> foreseen_match_;
  Habits habits_;
  std::map<std::string, Hazard> hazards_;
  bool always_fresh_ = false;
  bool hopeless_ = false;
};

// The case that `seed` draws, with stacks for its model.
Case DrawWholeCase(Trial& trial, const Domain& domain, uint64_t seed);

}  // namespace shardcheck
