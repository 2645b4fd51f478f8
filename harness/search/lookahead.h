#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <set>
#include <thread>

#include "harness/search/attribute.h"
#include "harness/search/trial.h"

namespace shardcheck {

// Runs the cases that a search expects to need, side by side, each lane on ranks of its own.
//
// The search still takes their results in its own order, so a seed gives the same cases for any
// number of lanes. A lane keeps to its share of the world sizes while there are enough to share,
// since a warm world has already worked out most of what a case asks of DTensor.
class Lookahead {
 public:
  struct Foreseen {
    Attempt attempt;
    // Its control ran in the same lane, whose ranks knew the case's shapes.
    std::optional<KnownMatch> match;
  };

  // The trials and `known` must outlive this, and nothing else may use the trials meanwhile.
  // `worlds` is ascending.
  Lookahead(const std::vector<Trial*>& lanes, const std::vector<int>& worlds,
            const KnownMatcher& known);
  // Waits for the cases that have begun.
  ~Lookahead();
  Lookahead(const Lookahead&) = delete;
  Lookahead& operator=(const Lookahead&) = delete;

  // How many more cases are worth expecting.
  int64_t room() const;
  // `number` rises from call to call.
  void Expect(int64_t number, Case test_case);

  // The run of that case, if it was expected under that number. Forgets all earlier ones. Throws
  // what its lane did.
  std::optional<Foreseen> Take(int64_t number, const Case& test_case);
  // Returns once no lane is at work. None begins again before the next Take.
  void Pause();

 private:
  struct Entry {
    int64_t number;
    Case test_case;
    bool begun = false;
    bool ended = false;
    Foreseen run;
    std::exception_ptr failure;
  };

  void Work(Trial& trial, size_t lane);
  std::shared_ptr<Entry> NextFor(size_t lane) const;

  const KnownMatcher& known_;
  // The world sizes that each lane prefers, and whether it may take others.
  std::vector<std::set<int>> shares_;
  bool steals_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<std::shared_ptr<Entry>> entries_;
  int at_work_ = 0;
  bool paused_ = false;
  bool ending_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace shardcheck
