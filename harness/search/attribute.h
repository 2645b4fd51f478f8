#pragma once

#include <mutex>
#include <vector>

#include "harness/search/result.h"

namespace shardcheck {

struct Attribution {
  Blame blame = Blame::kUnknown;
  // The control's run, if the blame is PyTorch's.
  std::shared_ptr<const Attempt> control;
};

// Runs the failed case again with a control: a plain model of the same tree, under the same
// wrappers, through the PyTorch route that the case took, on what a hook really passed to it. The
// fault is PyTorch's only if it arose inside that call, and the control fails in the same way on
// the same keys.
Attribution Attribute(Trial& trial, const Case& test_case, const Attempt& attempt);

struct KnownMatch {
  const KnownBug* bug;
  const Symptom* symptom;
  std::shared_ptr<const Attempt> control;
};

// The known bug that the failed case shows. A symptom alone is not enough, since a user's own bug
// can look the same: the control must show it too. `fixed` selects the bugs that this torch should
// no longer have.
std::optional<KnownMatch> MatchKnownBug(Trial& trial, const std::vector<KnownBug>& bugs,
                                        const Case& test_case, const Attempt& attempt,
                                        bool fixed = false);

// MatchKnownBug for the cases of one search. Any thread may use it.
//
// Which entries of its dict a load of PyTorch's replaces depends on the route, the wrappers and the
// kinds of tensors, and most cases show it. So one control serves those that differ only in sizes,
// dtypes, values or options, if no hook of the subject's does more than make the call.
class KnownMatcher {
 public:
  // `bugs` must outlive this.
  explicit KnownMatcher(const std::vector<KnownBug>& bugs) : bugs_(bugs) {}

  std::optional<KnownMatch> Match(Trial& trial, const Case& test_case,
                                  const Attempt& attempt) const;
  // Lets a match serve later cases, if it is of that kind.
  void Keep(const Subject& subject, const Case& test_case, const Attempt& attempt,
            const KnownMatch& match);

 private:
  const std::vector<KnownBug>& bugs_;
  mutable std::mutex mutex_;
  std::map<std::string, KnownMatch> kept_;
};

}  // namespace shardcheck
