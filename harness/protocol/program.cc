#include "harness/protocol/program.h"

#include "harness/protocol/journal.h"

namespace shardcheck {
namespace {

// Where the first rank that waits stands. If none does, a call was begun and never answered.
std::string StepOfStall(const std::vector<RankRecord>& ranks) {
  std::string step;
  for (const RankRecord& record : ranks) {
    if (record.ending == Ending::kRunning) return record.step;
    if (!record.calls.empty()) step = record.calls.back().step;
  }
  return step;
}

}  // namespace

HostedWorld::HostedWorld(int size) {
  evidence_.end = Evidence::End::kTimeout;
  evidence_.ranks.resize(size);
}

void HostedWorld::Apply(const Json& message, std::string_view journal) {
  ApplyJournal(journal, evidence_.ranks);
  const auto& event = message.at("event").get_ref<const std::string&>();
  if (event == "unavailable") {
    throw Unavailable("cannot simulate ranks: " + message.at("text").get<std::string>());
  }
  if (event == "dying") {
    dying_rank_ = message.at("rank");
  } else {
    SHARDCHECK_ASSERT(event == "over");
    over_ = true;
    evidence_.end = message.at("end");
    if (evidence_.end != Evidence::End::kDeadlock) return;
    evidence_.proof = {StepOfStall(evidence_.ranks), message.at("at_fault"), message.at("text")};
  }
}

void HostedWorld::NoteDeath(const std::string& how) {
  over_ = true;
  evidence_.end = Evidence::End::kFailed;
  evidence_.proof.reset();
  for (int rank = 0; rank < std::ssize(evidence_.ranks); ++rank) {
    if (dying_rank_ >= 0 && rank != dying_rank_) continue;
    RankRecord& record = evidence_.ranks[rank];
    record.ending = Ending::kCrashed;
    record.error_type = how;
    record.error_text.clear();
    if (dying_rank_ < 0) record.step = "the simulated world";
  }
}

}  // namespace shardcheck
