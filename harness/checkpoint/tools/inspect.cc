#include "harness/checkpoint/tools/inspect.h"

#include <algorithm>
#include <mutex>

#include "harness/checkpoint/tools/selection.h"
#include "harness/checkpoint/tools/witness.h"
#include "harness/core/base/text.h"
#include "harness/core/layout/layout.h"

namespace shardcheck {
namespace {

std::vector<NonFinite> CountAllNonFinite(const Checkpoint& checkpoint, const OnProgress& progress,
                                         CheckpointResult& result) {
  std::vector<Reading> readings;
  std::vector<size_t> owners;
  for (size_t i = 0; i < checkpoint.entries.size(); ++i) {
    const StoredTensor* tensor = checkpoint.entries[i].tensor();
    if (tensor == nullptr || Info(tensor->type->dtype).mantissa_bits == 0) continue;
    readings.push_back({&tensor->values()});
    owners.push_back(i);
  }
  std::vector<NonFinite> counts(checkpoint.entries.size());
  // The first block of each reading that has a NaN.
  std::vector<Span> firsts(readings.size(), {INT64_MAX, 0});
  std::mutex mutex;
  ReadBlocks(readings, "looking for NaN", progress, [&](const Block& block) {
    const NonFinite part = CountNonFinite(block.first, block.count);
    if (part == NonFinite()) return;
    const std::lock_guard lock(mutex);
    counts[owners[block.reading]].nan += part.nan;
    counts[owners[block.reading]].infinite += part.infinite;
    Span& first = firsts[block.reading];
    if (part.nan > 0 && block.start < first.start) first = {block.start, block.count};
  });
  std::vector<std::string> infinite;
  for (size_t i = 0; i < readings.size(); ++i) {
    const std::string& key = checkpoint.entries[owners[i]].key;
    const NonFinite& count = counts[owners[i]];
    if (count.infinite > 0) infinite.push_back(key);
    if (count.nan == 0) continue;
    const TensorSource& values = *readings[i].first;
    const Tensor block = values.Read(firsts[i].start, firsts[i].count);
    int64_t at = 0;
    while (block.At(at) == block.At(at)) ++at;  // NOLINT(misc-redundant-expression): finds a NaN.
    const Chunk& chunk = values.ChunkAt(firsts[i].start + at);
    KeyFinding finding{Code::kWrongValues, {key}, "", "it holds NaN"};
    finding.message =
        fmt::format("{} of {} NaN; the first is at {}, in {}", count.nan,
                    Counted(values.size(), "value") + (count.nan == 1 ? " is" : " are"),
                    Describe(Unravel(firsts[i].start + at, values.shape())), chunk.bytes->name());
    if (chunk.rank >= 0) finding.ranks = {chunk.rank};
    result.findings.push_back(std::move(finding));
  }
  if (!infinite.empty()) result.notes.push_back("Inf values are in " + QuotedFew(infinite));
  return counts;
}

}  // namespace

Inspection Inspect(const Checkpoint& checkpoint, bool reads_values, const OnProgress& progress,
                   CheckpointResult& result) {
  RequireRanksFit(checkpoint);
  std::vector<std::string> dissenting;
  for (const Entry& entry : checkpoint.entries) {
    if (const StoredTensor* tensor = entry.tensor()) {
      ++result.tensors;
      result.bytes += tensor->size_bytes();
      if (reads_values && !tensor->type->numeric) {
        result.left_out.push_back({entry.key, "NaN is not looked for in this dtype"});
      }
    } else if (const Literal* literal = entry.literal()) {
      ++result.values;
      if (!literal->dissent.empty()) dissenting.push_back(entry.key);
    } else if (const auto* damaged = std::get_if<DamagedTensor>(&entry.content)) {
      result.findings.push_back({Code::kFilesDamaged, {entry.key}, damaged->problem});
    } else {
      result.left_out.push_back({entry.key, std::get<Unreadable>(entry.content).what, true});
    }
  }
  if (!dissenting.empty()) {
    result.notes.push_back("ranks have different values for " + QuotedFew(dissenting));
  }
  Inspection inspection{FindTies(checkpoint)};
  if (!reads_values) {
    result.notes.emplace_back("values were not read, so neither replicas nor NaN were checked");
    return inspection;
  }
  CheckReplicas(checkpoint, progress, result);
  inspection.non_finite = CountAllNonFinite(checkpoint, progress, result);
  return inspection;
}

std::string DescribeSharding(const StoredTensor& tensor) {
  const std::vector<Chunk>& chunks = tensor.values().chunks();
  std::string text = "whole";
  if (chunks.size() > 1) {
    std::vector<int> cut;
    for (int dim = 0; dim < std::ssize(chunks.front().extents); ++dim) {
      const auto is_cut = [&](const Chunk& chunk) { return chunk.extents[dim].start > 0; };
      if (std::any_of(chunks.begin(), chunks.end(), is_cut)) cut.push_back(dim);
    }
    const bool flat = chunks.front().extents.size() != tensor.values().shape().size();
    text = flat ? fmt::format("{} flat shards", chunks.size())
                : fmt::format("{} shards along {}", chunks.size(), Numbered("dimension", cut));
  }
  if (tensor.copies.size() > 1) text += fmt::format(", {} replicas", tensor.copies.size());
  return tensor.layout.empty() ? text : fmt::format("{}; {}", text, tensor.layout);
}

}  // namespace shardcheck
