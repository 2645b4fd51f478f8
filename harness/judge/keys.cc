#include "harness/judge/keys.h"

#include <algorithm>

#include "harness/protocol/names.h"

namespace shardcheck {
namespace {

void AddOnce(std::vector<std::string>& keys, const std::string& key) {
  if (!Contains(keys, key)) keys.push_back(key);
}

std::vector<std::string> KeysOnlyIn(const Report& have, const Report& lack) {
  std::vector<std::string> keys;
  for (const Holding& holding : have.holdings()) {
    if (lack.Find(holding.key) == nullptr) keys.push_back(holding.key);
  }
  return keys;
}

std::vector<WrongTie> FindWrongTies(const Report& expected, const Report& actual, int rank) {
  const std::vector<size_t> expected_ties = expected.Ties();
  const std::vector<size_t> actual_ties = actual.Ties();
  const auto tie_in = [](const Report& report, const std::vector<size_t>& ties,
                         const std::string& key) -> std::optional<size_t> {
    const Holding* holding = report.Find(key);
    if (holding == nullptr || holding->role == Role::kTransient) return std::nullopt;
    return ties[holding - report.holdings().data()];
  };
  std::vector<WrongTie> wrong;
  for (size_t i = 0; i < expected_ties.size(); ++i) {
    const std::string& key = expected.holdings()[i].key;
    const std::optional<size_t> tie = tie_in(actual, actual_ties, key);
    if (!tie) continue;
    const std::string& partner = expected.holdings()[expected_ties[i]].key;
    const Holding& holding = *actual.Find(key);
    // Two empty shards of one storage cannot be told from two storages.
    const bool can_tell = holding.meta || holding.address != 0;
    if (can_tell && tie_in(actual, actual_ties, partner).value_or(*tie) != *tie) {
      wrong.push_back({rank, key, partner, true});
    }
    const std::string& stranger = actual.holdings()[*tie].key;
    if (tie_in(expected, expected_ties, stranger).value_or(expected_ties[i]) != expected_ties[i]) {
      wrong.push_back({rank, key, stranger, false});
    }
  }
  return wrong;
}

}  // namespace

std::vector<Sighting> Sightings(const Evidence& evidence, const std::string& name,
                                const std::string& before_name) {
  std::vector<Sighting> sightings;
  for (int rank = 0; rank < std::ssize(evidence.ranks); ++rank) {
    const RankRecord& record = evidence.ranks[rank];
    if (const Report* report = record.Find(name)) {
      sightings.push_back({rank, report, record.Find(before_name)});
    }
  }
  return sightings;
}

std::optional<Finding> CompareKeys(const Report& expected, const std::vector<Sighting>& sightings,
                                   const std::string& what) {
  Finding finding = {.what = what};
  for (const Sighting& sighting : sightings) {
    std::vector<std::string> missing = KeysOnlyIn(expected, *sighting.report);
    std::vector<std::string> extra = KeysOnlyIn(*sighting.report, expected);
    if (const Report* before = sighting.before) {
      std::erase_if(missing, [&](const std::string& key) { return before->Find(key) == nullptr; });
      std::erase_if(extra, [&](const std::string& key) { return before->Find(key) != nullptr; });
    }
    for (const std::string& prefix : sighting.report->facts().value("excused", Names())) {
      std::erase_if(missing, [&](const std::string& key) { return key.starts_with(prefix); });
    }
    if (missing.empty() && extra.empty()) continue;
    if (finding.ranks.empty()) {
      finding.code = extra.empty()     ? Code::kKeyMissing
                     : missing.empty() ? Code::kKeyUnexpected
                                       : Code::kKeyMisnamed;
      finding.details = {WrongKeys{sighting.rank, missing, extra}};
    }
    finding.ranks.push_back(sighting.rank);
    for (const std::string& key : missing) AddOnce(finding.keys, key);
    for (const std::string& key : extra) AddOnce(finding.keys, key);
  }
  return finding.ranks.empty() ? std::nullopt : std::optional(finding);
}

std::optional<Finding> CompareTies(const Report& expected, const std::vector<Sighting>& sightings) {
  Finding finding;
  for (const Sighting& sighting : sightings) {
    const std::vector<WrongTie> wrong = FindWrongTies(expected, *sighting.report, sighting.rank);
    if (wrong.empty()) continue;
    if (finding.ranks.empty()) {
      finding.code = wrong.front().should_be_tied ? Code::kTieBroken : Code::kTieInvented;
      finding.details = {wrong.front()};
      if (sighting.before != nullptr && !FindWrongTies(expected, *sighting.before, 0).empty())
        finding.step = "shard";
    }
    finding.ranks.push_back(sighting.rank);
    for (const WrongTie& tie : wrong) {
      AddOnce(finding.keys, tie.other);
      AddOnce(finding.keys, tie.key);
    }
  }
  return finding.ranks.empty() ? std::nullopt : std::optional(finding);
}

}  // namespace shardcheck
