// Where to kill a script, whose saves are known only as a series of file operations.
#pragma once

#include <map>
#include <set>

#include "harness/watch/watch.h"

namespace shardcheck {

// The operations of a straight run, in which another run's can be found again.
class Operations {
 public:
  // `again` is a second straight run's. A path that only one of them has is a temporary name.
  Operations(std::vector<FileOperation> operations, const std::vector<FileOperation>& again);

  struct Kill {
    size_t position;
    bool halfway = false;
  };

  // In the order of the run: a kill at each kind of operation on each kind of file, from about the
  // middle on, so that whole saves come before. One of them is at a save's first operation, which
  // is between two saves. A few more are in other saves, and one is at the end. If there are more
  // than `most`, the last and each kind of operation keep theirs. `result` is the path of what the
  // script leaves.
  std::vector<Kill> ChooseKills(const std::string& result, size_t most, uint64_t seed) const;

  // The kill at the last operation like that of `kill` before `position`, if there is one.
  std::optional<Kill> LikeBefore(const Kill& kill, size_t position) const;

  Trap TrapOf(const Kill& kill) const;

  // Whether a run with these operations made every save that the straight run makes.
  bool AreAllIn(const std::vector<FileOperation>& others) const;

 private:
  // An operation's kind and path, the same in every run.
  std::string Identity(const FileOperation& operation) const;
  // The same without the numbers of steps and ranks.
  std::string Pattern(const FileOperation& operation) const;
  // The positions at which files are made, by pattern. Where some recur, as those of saves do,
  // files that are made only once are left out.
  std::map<std::string, std::vector<size_t>> Creations() const;

  std::vector<FileOperation> operations_;
  std::set<std::string> steady_paths_;
};

}  // namespace shardcheck
