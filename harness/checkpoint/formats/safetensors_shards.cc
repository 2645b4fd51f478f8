#include "harness/checkpoint/formats/safetensors_shards.h"

#include <algorithm>
#include <cstdio>
#include <set>
#include <unordered_map>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/coverage.h"
#include "harness/checkpoint/formats/json_scan.h"
#include "harness/checkpoint/formats/sniff.h"

namespace shardcheck {
namespace {

constexpr const char* kShardingInfo = "DCP_SHARDING_INFO";

std::unordered_map<std::string, Shape> SavedOffsets(const SafetensorsHeader& header) {
  std::unordered_map<std::string, Shape> offsets;
  const auto info = header.metadata.find(kShardingInfo);
  if (info == header.metadata.end()) return offsets;
  ScanJsonObject(info->second, kShardingInfo, [&](const JsonItem& item) {
    if (item.path.size() < 2 || item.path[1] != "saved_offsets") return;
    Shape& starts = offsets[item.path[0]];
    if (item.path.size() > 2) starts.push_back(item.Count());
  });
  return offsets;
}

// Each is 0 if the name does not tell.
struct ShardName {
  int shard = 0;
  int part = 0;
  int parts = 0;
};

ShardName ParseShardName(const fs::path& path) {
  ShardName name;
  const int fields = std::sscanf(path.filename().c_str(), "shard-%6d-model-%6d-of-%6d", &name.shard,
                                 &name.part, &name.parts);
  return fields == 3 ? name : ShardName{};
}

struct PiecedTensor {
  std::string key;
  const ElementType* type;
  // The furthest that any piece reaches, since no file has the whole shape.
  Shape shape;
  std::vector<Chunk> chunks;
};

class PieceCollector {
 public:
  void AddFile(const fs::path& path) {
    const FileRange range = OpenPart(path);
    const SafetensorsHeader header = ReadSafetensorsHeader(range);
    const std::unordered_map<std::string, Shape> offsets = SavedOffsets(header);
    for (const SafetensorsEntry& entry : header.entries) {
      const auto starts = offsets.find(entry.key);
      if (starts == offsets.end() || starts->second.size() != entry.shape.size()) {
        throw BadInput(fmt::format("its {} does not place '{}'", kShardingInfo, entry.key));
      }
      const auto [at, is_new] = index_.emplace(entry.key, tensors_.size());
      if (is_new) tensors_.push_back({entry.key, entry.type, Shape(entry.shape.size())});
      PiecedTensor& tensor = tensors_[at->second];
      if (tensor.type != entry.type || tensor.shape.size() != entry.shape.size()) {
        throw BadInput(fmt::format(
            "another file gives '{}' another dtype or shape: are they from two different saves?",
            entry.key));
      }
      if (entry.type == nullptr || entry.type->is_packed()) continue;
      Chunk chunk{range.file, entry.begin, RowMajor(entry.shape), ParseShardName(path).shard - 1};
      for (size_t dim = 0; dim < entry.shape.size(); ++dim) {
        const int64_t start = std::min(starts->second[dim], 2 * kTensorBytesMax);
        chunk.extents[dim].start = start;
        tensor.shape[dim] = std::max(tensor.shape[dim], start + entry.shape[dim]);
      }
      ForKey(entry.key, [&] { RequireShape(entry.type->dtype, tensor.shape); });
      tensor.chunks.push_back(std::move(chunk));
    }
  }

  std::deque<PiecedTensor>& tensors() { return tensors_; }

 private:
  std::deque<PiecedTensor> tensors_;
  std::unordered_map<std::string, size_t> index_;
};

// The first of the N parts that no rank wrote is missing for certain.
void RequireEveryPart(const std::vector<fs::path>& paths) {
  const int parts = ParseShardName(paths.front()).parts;
  std::set<int> seen;
  for (const fs::path& path : paths) {
    seen.insert(ParseShardName(path).part);
    if (ParseShardName(path).parts == parts) continue;
    throw BadFile(path, fmt::format("it and {} are from two different saves",
                                    paths.front().filename().string()));
  }
  for (int part = 1; part <= parts; ++part) {
    if (seen.contains(part)) continue;
    throw BadInput(
        fmt::format("the files shard-*-model-{:05}-of-{:05}.safetensors are missing", part, parts));
  }
}

// A rank with nothing to save writes no file, so only a hole shows that one is missing.
[[noreturn]] void RefuseHole(const std::vector<fs::path>& paths, const PiecedTensor& tensor,
                             const std::string& file, const DamagedTensor& damaged) {
  const ShardName known = ParseShardName(file);
  std::set<int> shards;
  for (const fs::path& path : paths) {
    if (ParseShardName(path).part == known.part) shards.insert(ParseShardName(path).shard);
  }
  int shard = 1;
  while (shards.contains(shard)) ++shard;
  const std::string cause =
      !damaged.has_hole ? "are the files from two different saves?"
                        : fmt::format("shard-{:05}-model-{:05}-of-{:05}.safetensors is missing",
                                      shard, known.part, known.parts);
  throw BadInput(fmt::format("'{}': {}: {}", tensor.key, damaged.problem, cause));
}

}  // namespace

bool IsSafetensorsShard(const fs::path& path, const SafetensorsHeader& header) {
  const auto offsets = SavedOffsets(header);
  return std::any_of(offsets.begin(), offsets.end(), [&](const auto& key_and_starts) {
    const Shape& starts = key_and_starts.second;
    return ParseShardName(path).shard > 0 || starts != Shape(starts.size());
  });
}

Checkpoint ReadSafetensorsShards(const std::vector<fs::path>& paths) {
  RequireEveryPart(paths);
  Checkpoint checkpoint{{}, "dcp-safetensors", "torch.distributed.checkpoint"};
  checkpoint.tensors_only = true;
  checkpoint.files = paths;
  checkpoint.notes.emplace_back(
      "this format records no whole shapes, so losing the last rank's files would look like "
      "smaller tensors");
  PieceCollector pieces;
  for (const fs::path& path : paths) {
    Naming(path, [&] { pieces.AddFile(path); });
    checkpoint.world = std::max(checkpoint.world, ParseShardName(path).shard);
  }
  for (PiecedTensor& tensor : pieces.tensors()) {
    if (tensor.type == nullptr || tensor.type->is_packed()) {
      checkpoint.Add({tensor.key, Unreadable{"a tensor of an unknown dtype"}});
      continue;
    }
    const std::string file = tensor.chunks.front().bytes->name();
    Entry entry = Cover(tensor.key, *tensor.type, tensor.shape, std::move(tensor.chunks));
    if (const auto* damaged = std::get_if<DamagedTensor>(&entry.content)) {
      RefuseHole(paths, tensor, file, *damaged);
    }
    checkpoint.Add(std::move(entry));
  }
  return checkpoint;
}

}  // namespace shardcheck
