#include "harness/protocol/journal.h"

namespace shardcheck {
namespace {

enum class JournalEntry : uint8_t { kStep, kReport, kCall, kFinished, kRaised };

void BeginEntry(JournalEntry entry, int rank, Packer& packer) {
  packer.Word(entry);
  packer.Word(rank);
}

Call UnpackCall(Unpacker& unpacker, const std::string& step) {
  const Shape members = unpacker.Words();
  // Braces evaluate in order.
  return {unpacker.Text(),
          unpacker.Text(),
          {members.begin(), members.end()},
          unpacker.Word<int>(),
          unpacker.Word(),
          unpacker.Text(),
          step};
}

}  // namespace

void Journal::AddStep(int rank, std::string_view name) {
  BeginEntry(JournalEntry::kStep, rank, packer_);
  packer_.Text(name);
}

void Journal::AddReport(int rank, std::string_view name, const std::vector<Holding>& holdings,
                        std::string_view facts_json) {
  // First, so that a throw leaves no part of an entry behind.
  const std::string packed = PackHoldings(holdings);
  BeginEntry(JournalEntry::kReport, rank, packer_);
  packer_.Text(name);
  packer_.Text(packed);
  packer_.Text(facts_json);
}

void Journal::AddCall(int rank, const Call& call) {
  BeginEntry(JournalEntry::kCall, rank, packer_);
  packer_.Words({call.members.begin(), call.members.end()});
  packer_.Text(call.op);
  packer_.Text(call.group);
  packer_.Word(call.peer);
  packer_.Word(call.count);
  packer_.Text(call.dtype);
}

void Journal::AddFinished(int rank) { BeginEntry(JournalEntry::kFinished, rank, packer_); }

void Journal::AddRaised(int rank, std::string_view type, std::string_view text) {
  BeginEntry(JournalEntry::kRaised, rank, packer_);
  packer_.Text(type);
  packer_.Text(text);
}

void ApplyJournal(std::string_view bytes, std::span<RankRecord> records) {
  for (Unpacker unpacker(bytes); !unpacker.done();) {
    const auto entry = unpacker.Word<JournalEntry>();
    const auto rank = unpacker.Word<size_t>();
    SHARDCHECK_ASSERT(rank < records.size());
    RankRecord& record = records[rank];
    if (entry == JournalEntry::kStep) {
      record.step = unpacker.Text();
      ++record.steps_begun;
    } else if (entry == JournalEntry::kReport) {
      Report& report = record.reports[unpacker.Text()];
      report = Report{UnpackHoldings(unpacker.Text()), Json::parse(unpacker.Text())};
    } else if (entry == JournalEntry::kCall) {
      record.calls.push_back(UnpackCall(unpacker, record.step));
    } else if (entry == JournalEntry::kFinished) {
      record.ending = Ending::kFinished;
    } else {
      SHARDCHECK_ASSERT(entry == JournalEntry::kRaised);
      record.ending = Ending::kRaised;
      record.error_type = unpacker.Text();
      record.error_text = unpacker.Text();
    }
  }
}

}  // namespace shardcheck
