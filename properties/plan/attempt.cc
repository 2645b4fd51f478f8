#include "properties/plan/attempt.h"

namespace shardcheck {
namespace {

const Evidence kNothingRan;

}  // namespace

const Evidence& Attempt::reference() const { return stages.empty() ? kNothingRan : stages.front(); }

const Evidence& Attempt::sharded() const { return stages.size() < 2 ? kNothingRan : stages.back(); }

bool Attempt::RefusedBySubject() const {
  if (!verdict.found() || verdict.finding.code != Code::kRaised || verdict.finding.ranks.empty())
    return false;
  const RankRecord& record = stages.back().ranks.at(verdict.finding.ranks.front());
  return record.deliberate && !record.stack.empty() && !IsInTorch(record.stack.back()) &&
         !ForeignFrames({record.stack.back()}).empty();
}

}  // namespace shardcheck
