// Follows megatron/core/dist_checkpointing: serialization.py and strategies/resharding.py.

#include <cstring>
#include <unordered_map>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/dcp.h"
#include "harness/checkpoint/formats/json_scan.h"
#include "harness/checkpoint/formats/megatron.h"
#include "harness/checkpoint/formats/pickle.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/checkpoint/formats/whole_files.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

constexpr const char* kBackendFile = "metadata.json";
constexpr const char* kCommonFile = "common.pt";
// From megatron-core 0.19 the common state is an object of the DCP, in a list of one.
constexpr std::string_view kCommonKey = "common_state/shard_0_1.0.";

class FlattenedBytes : public ByteSource {
 public:
  explicit FlattenedBytes(TensorSource stored) : stored_(std::move(stored)) {}
  void Read(int64_t offset, int64_t count, char* out) const override {
    stored_.Read(offset / stored_.width(), count / stored_.width(), out);
  }
  std::string name() const override {
    return fs::path(stored_.chunks().front().bytes->name()).parent_path();
  }

 private:
  TensorSource stored_;
};

class PaddingBytes : public ByteSource {
 public:
  explicit PaddingBytes(std::string file) : file_(std::move(file)) {}
  void Read(int64_t, int64_t count, char* out) const override { std::memset(out, 0, count); }
  std::string name() const override { return file_; }

 private:
  std::string file_;
};

// Empty if the folder has no metadata.json of Megatron's.
std::string ShardedBackend(const Listing& listing) {
  constexpr int64_t kBackendBytesMax = 1 << 20;
  if (!listing.Has(kBackendFile)) return {};
  const FileRange range = OpenRange(listing.folder / kBackendFile);
  std::string backend;
  try {
    const std::string text = range.Read(0, std::min(range.size, kBackendBytesMax), "it");
    ScanJsonObject(text, "it", [&](const JsonItem& item) {
      if (item.path == Names{"sharded_backend"}) backend = item.text;
    });
  } catch (const BadInput&) {
    return {};  // Other programs use this name too.
  }
  return backend;
}

// The distributed optimizer of older releases stores a tensor as its grid of shards, followed by
// one flat dimension for each shard's values.
TensorSource Unflatten(const TensorSource& stored, const Shape& shape) {
  RequireShape(stored.dtype(), shape);
  Shape grid = stored.shape();
  Shape cell;
  if (grid.size() == shape.size() + 1) grid.pop_back();
  for (size_t dim = 0; grid.size() == shape.size() && dim < shape.size(); ++dim) {
    if (grid[dim] > 0 && shape[dim] % grid[dim] == 0) cell.push_back(shape[dim] / grid[dim]);
  }
  if (stored.shape().size() != shape.size() + 1 || cell.size() != shape.size() ||
      ElementCount(cell) != stored.shape().back() ||
      ElementCount(grid) > std::ssize(stored.chunks())) {
    throw BadInput(fmt::format("its shape {} is not {} flattened shard by shard",
                               Describe(stored.shape()), Describe(shape)));
  }
  const auto bytes = std::make_shared<FlattenedBytes>(stored);
  std::vector<Chunk> chunks;
  for (int64_t i = 0; i < ElementCount(grid); ++i) {
    Chunk chunk{bytes, i * ElementCount(cell) * stored.width(), RowMajor(cell)};
    const Shape at = Unravel(i, grid);
    for (size_t dim = 0; dim < at.size(); ++dim) chunk.extents[dim].start = at[dim] * cell[dim];
    chunks.push_back(std::move(chunk));
  }
  return {stored.dtype(), shape, std::move(chunks)};
}

void UnflattenAll(const fs::path& metadata, Checkpoint& checkpoint) {
  const Pickle pickle(OpenPart(metadata));
  const Pickled records = pickle.root().Find("mcore_data");
  std::unordered_map<std::string_view, Pickled> shapes;
  for (size_t i = 0; !records.is_none() && i < records.size(); ++i) {
    const Pickled shape = records.Value(i).Find("nd_reformulated_orig_global_shape");
    if (!shape.is_none()) shapes.emplace(records.Key(i).Text(), shape);
  }
  for (Entry& entry : checkpoint.entries) {
    auto* tensor = std::get_if<StoredTensor>(&entry.content);
    const auto shape = shapes.find(entry.key);
    if (tensor == nullptr || shape == shapes.end()) continue;
    for (TensorSource& copy : tensor->copies) {
      copy = ForKey(entry.key, [&] { return Unflatten(copy, shape->second.Ints()); });
    }
    tensor->layout = "flattened ranges";
  }
}

// Newer releases store the optimizer's buckets. Each parameter starts at a multiple of 64 there,
// and what pads it to the next is a chunk of its own, of memory that was never set. So a chunk is
// padding if it starts between those multiples, unless another rank's share starts with it.
// Returns whether it found any, and changes nothing if the chunks do not follow that rule.
bool BlankPadding(TensorSource& bucket) {
  constexpr int64_t kAlignment = 64;
  std::vector<Chunk> chunks = bucket.chunks();
  bool found = false;
  bool pads = false;
  for (size_t i = 1; i < chunks.size(); ++i) {
    const Extent& run = chunks[i].extents[0];
    const int64_t within = run.start % kAlignment;
    pads = within != 0 && (pads || chunks[i].rank == chunks[i - 1].rank);
    if (!pads) continue;
    const bool ends_share = i + 1 == chunks.size() || chunks[i + 1].rank != chunks[i].rank;
    const int64_t end = within + run.size;
    if (end > kAlignment || (end < kAlignment && !ends_share)) return false;
    chunks[i].bytes = std::make_shared<PaddingBytes>(chunks[i].bytes->name());
    found = true;
  }
  bucket = {bucket.dtype(), bucket.shape(), std::move(chunks)};
  return found;
}

void BlankAllPadding(Checkpoint& checkpoint) {
  bool found = false;
  for (Entry& entry : checkpoint.entries) {
    auto* tensor = std::get_if<StoredTensor>(&entry.content);
    if (tensor == nullptr || tensor->shape().size() != 1 ||
        entry.key.find("optimizer.distributed.dp_group_idx_") == std::string::npos) {
      continue;
    }
    for (TensorSource& copy : tensor->copies) found |= BlankPadding(copy);
  }
  if (found) checkpoint.notes.emplace_back("the padding in the optimizer's buckets reads as zeros");
}

void AddCommonState(const Listing& listing, const ReadOptions& options, Checkpoint& checkpoint) {
  const size_t sharded = checkpoint.entries.size();
  if (listing.Has(kCommonFile)) {
    checkpoint.Adopt(ReadWholeFile(listing.folder / kCommonFile, options), "");
  }
  bool has_common = listing.Has(kCommonFile);
  for (size_t i = 0; i < checkpoint.entries.size(); ++i) {
    Entry& entry = checkpoint.entries[i];
    const bool is_inside = entry.key.starts_with(kCommonKey);
    has_common |= entry.key.starts_with("common_state/shard_0_1");
    if (is_inside) entry.key.erase(0, kCommonKey.size());
    const bool counts_steps = (is_inside || i >= sharded) && entry.key.starts_with("optimizer.");
    if (entry.standing == Standing::kState &&
        (counts_steps || entry.key.starts_with("rng_state") || entry.key.starts_with("rerun_"))) {
      entry.standing = Standing::kBookkeeping;
    }
  }
  if (!has_common) throw BadFile(listing.folder / kCommonFile, "it is missing");
}

}  // namespace

std::optional<Checkpoint> TryMegatronDist(const Listing& listing, const ReadOptions& options) {
  const std::string backend = ShardedBackend(listing);
  if (backend.empty()) return std::nullopt;
  if (backend != "torch_dist") {
    throw BadFile(listing.folder / kBackendFile,
                  fmt::format("Megatron's format '{}' is not read; only torch_dist is",
                              Abridged(backend, 60)));
  }
  const fs::path metadata = listing.folder / ".metadata";
  Checkpoint checkpoint = ReadDcp({metadata}, options);
  Naming(metadata, [&] { UnflattenAll(metadata, checkpoint); });
  BlankAllPadding(checkpoint);
  AddCommonState(listing, options, checkpoint);
  checkpoint.files.push_back(listing.folder / kBackendFile);
  checkpoint.format = "megatron-dist";
  checkpoint.writer = "Megatron, through " + checkpoint.writer;
  return checkpoint;
}

void RequireNotMegatrons(const Listing& listing, const Checkpoint& checkpoint) {
  const auto is_object = [](const Entry& entry) {
    return entry.key.find("/shard_0") != std::string::npos;
  };
  if (std::none_of(checkpoint.entries.begin(), checkpoint.entries.end(), is_object)) return;
  const fs::path path = listing.folder / kBackendFile;
  if (listing.Has(kBackendFile)) {
    OpenPart(path);
    throw BadFile(path, "it is cut short, or lacks the field \"sharded_backend\"");
  }
  throw BadFile(path, "it is missing, so Megatron's save did not finish");
}

}  // namespace shardcheck
