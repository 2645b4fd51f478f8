#include "harness/checkpoint/formats/dcp.h"

#include <algorithm>
#include <charconv>
#include <unordered_map>
#include <utility>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/coverage.h"
#include "harness/checkpoint/formats/decompressor.h"
#include "harness/checkpoint/formats/json_scan.h"
#include "harness/checkpoint/formats/rank_state.h"
#include "harness/checkpoint/formats/safetensors.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/checkpoint/formats/state_walker.h"
#include "harness/checkpoint/formats/whole_files.h"
#include "harness/core/base/parallel.h"

namespace shardcheck {
namespace {

constexpr const char* kTwoSaves = "are the files from two different saves?";

struct KeyedChunk {
  SafetensorsEntry entry;
  Shape offsets;
};

struct DcpFile {
  fs::path path;
  int rank = -1;
  // Where the metadata says that it ends.
  int64_t end = 0;
  FileRange range;
  // How many chunks the metadata puts in it, and where the first uncompressed one starts.
  int64_t chunks = 0;
  int64_t chunks_start = INT64_MAX;
  // With SerializationFormat.SAFETENSORS, the values are followed by one safetensors file of all
  // the chunks. Their places here count from the start of the data file.
  std::map<std::string, KeyedChunk> keyed;
};

// A chunk, or a value that is no tensor. Unless keyed, each is a whole torch.save file inside a
// data file.
struct DcpItem {
  // The box; the strides are not known yet.
  std::vector<Extent> extents;
  const DcpFile* file = nullptr;
  int64_t offset = 0;
  int64_t length = 0;
  bool compressed = false;
};

struct DcpKey {
  std::string key;
  bool is_tensor = false;
  const ElementType* type = nullptr;
  Shape shape;
  std::vector<DcpItem> items;
};

// Data files are called __RANK_NUMBER.distcp.
int RankOfDataFile(std::string_view name) {
  int rank = -1;
  if (name.starts_with("__")) std::from_chars(name.begin() + 2, name.end(), rank);
  return rank < kRanksMax ? rank : -1;
}

bool StartsBefore(const DcpItem& a, const DcpItem& b) {
  return std::lexicographical_compare(
      a.extents.begin(), a.extents.end(), b.extents.begin(), b.extents.end(),
      [](const Extent& x, const Extent& y) { return x.start < y.start; });
}

void ReadKeyedChunks(DcpFile& file) {
  const int64_t start = std::min(file.chunks_start, file.end);
  const FileRange rest = file.range.Part(start, file.range.size - start, "its tensors");
  if (Sniff(rest) != Container::kSafetensors) return;
  SafetensorsHeader header = ReadSafetensorsHeader(rest);
  if (std::ssize(header.entries) != file.chunks) {
    throw BadInput(fmt::format("it has {} chunks, but the metadata lists {}: {}",
                               header.entries.size(), file.chunks, kTwoSaves));
  }
  for (SafetensorsEntry& entry : header.entries) {
    entry.begin += start;
    file.keyed[entry.key].entry = entry;
  }
  ScanJsonObject(header.metadata["DCP_SHARDING_INFO"], "its sharding", [&](const JsonItem& item) {
    if (item.path.size() != 3 || item.path[1] != "saved_offsets") return;
    file.keyed[item.path[0]].offsets.push_back(item.Count());
  });
  file.end = file.range.size;
}

Chunk FindKeyedChunk(const DcpKey& key, const DcpItem& item) {
  Shape offsets;
  Shape sizes;
  for (const Extent& extent : item.extents) {
    offsets.push_back(extent.start);
    sizes.push_back(extent.size);
  }
  const auto found = item.file->keyed.find(key.key);
  if (found == item.file->keyed.end() || found->second.entry.type != key.type ||
      found->second.entry.shape != sizes || found->second.offsets != offsets) {
    throw BadFile(item.file->path,
                  fmt::format("it lacks the {} {} of '{}' at {}: {}", key.type->name,
                              Describe(sizes), key.key, Describe(offsets), kTwoSaves));
  }
  Chunk chunk{item.file->range.file, found->second.entry.begin, item.extents};
  chunk.rank = item.file->rank;
  return chunk;
}

class DcpReader {
 public:
  DcpReader(fs::path folder, const ReadOptions& options)
      : folder_(std::move(folder)), options_(options) {}

  void AddMetadata(const fs::path& path) {
    const FileRange range = OpenPart(path);
    if (Sniff(range) != Container::kPickle) throw BadInput("it is damaged: it is not a pickle");
    const Pickle pickle(range);
    const Pickled root = pickle.root();
    const Pickled described = root.At("state_dict_metadata");
    if (described.size() > kKeysMax) throw BadInput(fmt::format("it has over {} keys", kKeysMax));
    chunks_left_ = pickle.size_bytes();
    for (size_t i = 0; i < described.size(); ++i) {
      const std::string_view key = described.Key(i).Text();
      ForKey(key, [&] { AddKey(key, described.Value(i)); });
    }
    const Pickled stored = root.At("storage_data");
    for (size_t i = 0; i < stored.size(); ++i) Locate(stored.Key(i), stored.Value(i));
    const Pickled version = root.Find("version");
    checkpoint_.writer = "torch.distributed.checkpoint";
    if (!version.is_none()) checkpoint_.writer += fmt::format(", format {}", version.Text());
    checkpoint_.files.push_back(path);
  }

  Checkpoint Finish() {
    by_key_ = {};
    OpenDataFiles();
    // In batches, so that the index shrinks as the entries grow.
    constexpr int64_t kBatchKeys = 4096;
    while (!keys_.empty()) {
      const int64_t count = std::min(kBatchKeys, std::ssize(keys_));
      std::vector<Entry> tensors(count);
      ParallelFor(count, [&](int64_t i, int) {
        if (keys_[i].is_tensor) tensors[i] = ReadTensorKey(keys_[i]);
      });
      for (Entry& tensor : tensors) {
        if (keys_.front().is_tensor) {
          checkpoint_.Add(std::move(tensor));
        } else {
          ReadValueKey(keys_.front());
        }
        keys_.pop_front();
      }
    }
    RequireNothingMore();
    checkpoint_.format = "dcp";
    return std::move(checkpoint_);
  }

 private:
  void AddKey(std::string_view name, Pickled described) {
    DcpKey key{std::string(name), described.Named("TensorStorageMetadata")};
    if (key.is_tensor) {
      const Pickled properties = described.At("properties");
      const Pickled state = properties.State();
      key.type = FindTorchType((state.is_sequence() ? state[0] : properties.At("dtype")).Name());
      key.shape = described.At("size").Ints();
      RequireShape(key.type != nullptr ? key.type->dtype : DType::kUInt8, key.shape);
    }
    auto known = by_key_.find(name);
    if (known == by_key_.end()) {
      keys_.push_back(key);
      known = by_key_.emplace(keys_.back().key, &keys_.back()).first;
    }
    DcpKey& merged = *known->second;
    if (merged.is_tensor != key.is_tensor || merged.type != key.type || merged.shape != key.shape) {
      throw BadInput(fmt::format("another rank gives it another dtype or shape: {}", kTwoSaves));
    }
    if (!key.is_tensor) {
      // Without collectives, each rank saves its own.
      merged.items.emplace_back();
      return;
    }
    const Pickled chunks = described.At("chunks");
    chunks_left_ -= static_cast<int64_t>(chunks.size());
    if (chunks_left_ < 0) throw BadInput("it lists more chunks than the file could describe");
    for (size_t i = 0; i < chunks.size(); ++i) {
      const Shape offsets = chunks[i].At("offsets").Ints();
      const Shape sizes = chunks[i].At("sizes").Ints();
      if (offsets.size() != key.shape.size() || sizes.size() != key.shape.size()) {
        throw BadInput("a chunk has more or fewer dimensions than the tensor");
      }
      RequireShape(DType::kUInt8, sizes);
      if (ElementCount(sizes) == 0) continue;
      DcpItem item{RowMajor(sizes)};
      for (size_t dim = 0; dim < sizes.size(); ++dim) item.extents[dim].start = offsets[dim];
      merged.items.insert(
          std::upper_bound(merged.items.begin(), merged.items.end(), item, StartsBefore), item);
    }
  }

  void Locate(Pickled index, Pickled info) {
    const std::string name(info.At("relative_path").Text());
    DcpFile& file = files_[name];
    if (file.path.empty()) file = {PathInside(folder_, name), RankOfDataFile(name)};
    DcpItem place{{}, &file, info.At("offset").Int(), info.At("length").Int()};
    if (place.offset < 0 || place.length < 0 || place.offset > INT64_MAX - place.length) {
      throw BadInput(fmt::format("a range of {} is negative or overflows", name));
    }
    file.end = std::max(file.end, place.offset + place.length);
    const Pickled transforms = info.Find("transform_descriptors");
    for (size_t i = 0; !transforms.is_none() && i < transforms.size(); ++i) {
      if (transforms[i].Text() != "stream.zstd/1" || std::exchange(place.compressed, true)) {
        throw BadInput(fmt::format("it needs the unknown transform '{}'", transforms[i].Text()));
      }
    }
    const auto key = by_key_.find(index.At("fqn").Text());
    if (key == by_key_.end()) return;
    if (key->second->is_tensor) {
      ++file.chunks;
      if (!place.compressed) file.chunks_start = std::min(file.chunks_start, place.offset);
    }
    if (key->second->is_tensor && !index.Find("offset").is_none()) {
      for (const int64_t start : index.At("offset").Ints()) place.extents.push_back({start});
    }
    // An empty chunk is not listed, and may have the offsets of one that is.
    std::vector<DcpItem>& items = key->second->items;
    const auto [first, last] = std::equal_range(items.begin(), items.end(), place, StartsBefore);
    const auto item = std::find_if(first, last, [](const DcpItem& it) { return !it.file; });
    if (item == last) return;
    place.extents = std::move(item->extents);
    *item = std::move(place);
  }

  void OpenDataFiles() {
    for (auto& [name, file] : files_) {
      file.range = OpenPart(file.path);
      if (file.range.size < file.end) {
        throw BadFile(file.path,
                      fmt::format("it is cut short or from another save: it has {} bytes, but the "
                                  "metadata needs {}",
                                  file.range.size, file.end));
      }
      Naming(file.path, [&data = file] { ReadKeyedChunks(data); });
      checkpoint_.files.push_back(file.path);
      checkpoint_.world = std::max(checkpoint_.world, file.rank + 1);
    }
  }

  // A hole already says that the metadata lacks something.
  void RequireNothingMore() const {
    const auto is_damaged = [](const Entry& entry) {
      return std::holds_alternative<DamagedTensor>(entry.content);
    };
    if (std::any_of(checkpoint_.entries.begin(), checkpoint_.entries.end(), is_damaged)) return;
    for (const auto& [name, file] : files_) {
      if (file.range.size == file.end) continue;
      throw BadFile(file.path, fmt::format("it has {} bytes, but the metadata accounts for {}: {}",
                                           file.range.size, file.end, kTwoSaves));
    }
  }

  // Calls `read` with the item's torch.save file.
  template <typename Read>
  void WithItem(const DcpKey& key, const DcpItem& item, Read read) {
    try {
      const FileRange range = item.file->range.Part(item.offset, item.length, key.key);
      read(TorchFile(item.compressed ? decompressor_.Zstd(range) : range));
    } catch (const BadFile&) {
      throw;
    } catch (const BadInput& error) {
      throw BadFile(item.file->path,
                    fmt::format("'{}' is not at byte {} as the metadata says ({}): {}", key.key,
                                item.offset, error.what(), kTwoSaves));
    }
  }

  Entry ReadTensorKey(const DcpKey& key) {
    if (key.type == nullptr) return {key.key, Unreadable{"a tensor of an unknown dtype"}};
    std::vector<Chunk> chunks;
    std::optional<Unreadable> unreadable;
    for (const DcpItem& item : key.items) {
      if (item.file == nullptr) continue;
      if (!item.file->keyed.empty()) {
        chunks.push_back(FindKeyedChunk(key, item));
        continue;
      }
      WithItem(key, item, [&](const TorchFile& file) {
        auto read = ReadTensor(file, file.root(), options_);
        auto* tensor = std::get_if<DenseTensor>(&read);
        if (tensor == nullptr) {
          unreadable = std::get<Unreadable>(read);
          return;
        }
        Shape sizes;
        for (const Extent& extent : item.extents) sizes.push_back(extent.size);
        if (tensor->type != key.type || tensor->shape != sizes) {
          throw BadInput(fmt::format("{} {} is there, not {} {}", tensor->type->name,
                                     Describe(tensor->shape), key.type->name, Describe(sizes)));
        }
        tensor->chunk.rank = item.file->rank;
        for (size_t dim = 0; dim < sizes.size(); ++dim) {
          tensor->chunk.extents[dim].start = item.extents[dim].start;
        }
        chunks.push_back(std::move(tensor->chunk));
      });
    }
    if (unreadable) return {key.key, *unreadable};
    return Cover(key.key, *key.type, key.shape, std::move(chunks));
  }

  void ReadValueKey(const DcpKey& key) {
    RankState state(options_);
    for (const DcpItem& item : key.items) {
      if (item.file == nullptr) throw BadInput(fmt::format("no file holds '{}'", key.key));
      const DcpFile& data = *item.file;
      WithItem(key, item, [&](const TorchFile& file) {
        if (key.items.size() == 1) {
          StateWalker(file, options_).AddTo(checkpoint_, key.key, file.root(), data.rank);
        } else {
          Naming(data.path, [&] { state.Add(file, key.key, file.root(), data.rank, data.path); });
        }
      });
    }
    for (RankedEntry& entry : state.entries()) checkpoint_.Add(Combine(std::move(entry)));
  }

  fs::path folder_;
  ReadOptions options_;
  std::deque<DcpKey> keys_;
  std::unordered_map<std::string_view, DcpKey*> by_key_;
  std::map<std::string, DcpFile> files_;
  int64_t chunks_left_ = 0;
  Decompressor decompressor_;
  Checkpoint checkpoint_;
};

}  // namespace

Checkpoint ReadDcp(const std::vector<fs::path>& metadata_files, const ReadOptions& options) {
  DcpReader reader(metadata_files.front().parent_path(), options);
  for (const fs::path& path : metadata_files) Naming(path, [&] { reader.AddMetadata(path); });
  Checkpoint checkpoint = Naming(metadata_files.front(), [&] { return reader.Finish(); });
  // Lightning keeps all but the model and the optimizers here.
  const fs::path rest = metadata_files.front().parent_path() / "meta.pt";
  if (std::error_code error; fs::exists(rest, error)) {
    Checkpoint beside = ReadWholeFile(rest, options);
    for (Entry& entry : beside.entries) checkpoint.Add(std::move(entry));
    checkpoint.files.push_back(rest);
  }
  return checkpoint;
}

}  // namespace shardcheck
