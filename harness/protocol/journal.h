#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "harness/protocol/evidence.h"
#include "harness/protocol/packed.h"

namespace shardcheck {

// What C++ ranks did, as bytes. It says what the messages of a Python rank do, but as JSON those
// would cost more than the rest of a simulated case. `rank` counts within the writer's process.
class Journal {
 public:
  void AddStep(int rank, std::string_view name);
  void AddReport(int rank, std::string_view name, const std::vector<Holding>& holdings,
                 std::string_view facts_json);
  // The call's step is the last that was added.
  void AddCall(int rank, const Call& call);
  void AddFinished(int rank);
  void AddRaised(int rank, std::string_view type, std::string_view text);

  const std::string& bytes() const { return packer_.bytes(); }
  // Leaves the journal empty.
  std::string Take() { return packer_.Take(); }

 private:
  Packer packer_;
};

// Adds a journal's entries to the records of its ranks.
void ApplyJournal(std::string_view bytes, std::span<RankRecord> records);

}  // namespace shardcheck
