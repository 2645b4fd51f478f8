#include "harness/checkpoint/tools/witness.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "harness/core/base/text.h"
#include "harness/core/compare/causes.h"

namespace shardcheck {
namespace {

std::string SpellElement(const TensorSource& source, int64_t index) {
  const Tensor element = source.Read(index, 1);
  if (source.dtype() != DType::kInt64) return DescribeElement(element, 0);
  int64_t value = 0;
  std::memcpy(&value, element.bytes().data(), sizeof(value));
  return std::to_string(value);
}

}  // namespace

ValueErrors WitnessOfErrors(const Reading& reading, const Errors& errors) {
  const int64_t worst = errors.absolute.index;
  return {errors,
          reading.second->shape(),
          reading.tolerance,
          SpellElement(*reading.first, worst),
          SpellElement(*reading.second, worst),
          reading.first->ChunkAt(worst).bytes->name(),
          reading.second->ChunkAt(worst).bytes->name()};
}

std::vector<int> WrongRanks(const Reading& reading, const Errors& errors) {
  const bool actual_knows = reading.second->chunks().front().rank >= 0;
  const TensorSource& sharded = actual_knows ? *reading.second : *reading.first;
  if (sharded.chunks().front().rank < 0) return {};
  std::set<int> ranks = {sharded.ChunkAt(errors.first).rank,
                         sharded.ChunkAt(errors.absolute.index).rank};
  for (const Chunk& chunk : sharded.chunks()) {
    if (std::ssize(ranks) >= errors.count) break;
    if (!ranks.contains(chunk.rank) &&
        !Agree(reading.first->Crop(chunk), reading.second->Crop(chunk), reading.tolerance)) {
      ranks.insert(chunk.rank);
    }
  }
  return {ranks.begin(), ranks.end()};
}

std::string DescribeErrors(const ValueErrors& values) {
  const Errors& errors = values.errors;
  return fmt::format("{} of {} {}; the worst is at {}: expected {}, found {}", errors.count,
                     Counted(ElementCount(values.shape), "value"),
                     errors.count == 1 ? "differs" : "differ",
                     Describe(Unravel(errors.absolute.index, values.shape)), values.expected_value,
                     values.actual_value);
}

void CheckReplicas(const Checkpoint& checkpoint, const OnProgress& progress,
                   CheckpointResult& result) {
  std::vector<Reading> readings;
  std::vector<const Entry*> owners;
  for (const Entry& entry : checkpoint.entries) {
    for (size_t i = 1; entry.tensor() != nullptr && i < entry.tensor()->copies.size(); ++i) {
      readings.push_back({&entry.tensor()->values(), &entry.tensor()->copies[i]});
      owners.push_back(&entry);
    }
  }
  const std::vector<Errors> errors = MeasureAll(readings, "comparing replicas", progress);
  const Entry* last = nullptr;
  for (size_t i = 0; i < readings.size(); ++i) {
    if (errors[i].count == 0) continue;
    if (std::exchange(last, owners[i]) != owners[i]) {
      const ValueErrors values = WitnessOfErrors(readings[i], errors[i]);
      const std::string message =
          fmt::format("its replicas differ between {} and {}: {}",
                      fs::path(values.expected_file).filename().string(),
                      fs::path(values.actual_file).filename().string(), DescribeErrors(values));
      result.findings.push_back(
          {Code::kWrongValues, {last->key}, message, "its replicas differ", {}, values});
    }
    std::vector<int>& ranks = result.findings.back().ranks;
    for (const int rank : WrongRanks(readings[i], errors[i])) {
      ranks.insert(std::upper_bound(ranks.begin(), ranks.end(), rank), rank);
    }
    ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  }
}

}  // namespace shardcheck
