#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/protocol/case.h"
#include "harness/protocol/evidence.h"
#include "harness/protocol/step.h"
#include "harness/protocol/subject.h"

namespace shardcheck {

// Returns the tensors' descriptions, and appends their bytes to `blob`. With `by_file`, those that
// lie in a spool are left there, for processes of this machine to map.
Json EncodeState(const State& state, std::string& blob, bool by_file = false);

// Real ranks differ in PYTHONHASHSEED, and so in the order of their sets; forks of one process do
// not. Rank r is forked from a server with the seed 1 + r % kHashSeeds.
inline constexpr int kHashSeeds = 2;
std::vector<int> HashSeeds(int world);

// In place of a world's size: one process with no process group.
inline constexpr int kSingleDevice = 0;

// The ranks of a fake world that are run: all of a small one, else its ends and its middle.
std::vector<int> FakeRanks(int world);

// Runs steps on ranks. Methods may throw Unavailable or Interrupted.
class Executor {
 public:
  virtual ~Executor() = default;

  // Every rank gets its own copy of `source`. With `fresh`, the ranks are new processes, and all
  // of them are given time to reach their own ending.
  virtual Evidence Perform(const std::string& subject, int world, const Steps& steps,
                           const State& source, bool fresh) = 0;

  // The same in new processes, which are killed when the steps end. Each `turn` gives every rank
  // the next hash seed, as a restart gives it another.
  virtual Evidence PerformAlone(const std::string& subject, int world, const Steps& steps,
                                size_t /*turn*/) {
    return Perform(subject, world, steps, {}, true);
  }

  // Ends every process that has run a case.
  virtual void Reset() = 0;

  // Why a recipe or a route does not work here, or nothing if it does.
  virtual std::optional<std::string> Lacks(const std::string& capability) = 0;

  // False for fake ranks, whose tensors have only names, shapes and placements.
  virtual bool HasValues() const = 0;

  // An empty folder that every rank sees, until the next call. Nothing if there can be none.
  virtual std::optional<fs::path> CaseFolder() = 0;
};

// Why a subject cannot run a case: its `where` sees the world's size too, or it is written in C++
// and has none of PyTorch's routes. Throws BadInput if `where` fails.
std::optional<std::string> ExcludedBySubject(Executor& executor, const Subject& subject,
                                             const Case& test_case);

}  // namespace shardcheck
