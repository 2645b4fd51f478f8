#pragma once

#include <list>
#include <string>
#include <variant>

#include "harness/judge/verdict.h"
#include "harness/protocol/executor.h"

namespace shardcheck {

// The real weights of one subject. They are kept in a spool, and never in memory.
class WeightStore {
 public:
  // Both must outlive the store.
  WeightStore(Executor& executor, const Subject& subject)
      : executor_(executor), subject_(subject) {}

  // The checkpoint for `params`, or the verdict that its cases get if the subject fails to give it.
  // Throws BadInput if the subject names files that cannot be read.
  std::variant<State, Verdict> Fetch(const Json& params);

 private:
  struct Kept {
    // The parameters that gave it, and its path if it came from files.
    Json params;
    std::string path;
    State state;
  };

  Executor& executor_;
  const Subject& subject_;
  // Most recently fetched first.
  std::list<Kept> kept_;
};

// The weights under the keys of a model's `state`. A tied key that they leave out gets its
// partner's tensor, and keys that the model lacks are dropped. Throws BadInput if any other is
// missing or has another shape.
State FitWeights(const Subject& subject, const State& weights, const Report& state);

}  // namespace shardcheck
