#include "harness/checkpoint/tools/writers.h"

#include <zlib.h>

#include <map>
#include <mutex>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/safetensors.h"
#include "harness/checkpoint/formats/torch_file.h"
#include "harness/checkpoint/tools/blocks.h"

namespace shardcheck {
namespace {

std::string_view BytesOf(const Block& block) {
  return {block.first.bytes, static_cast<size_t>(block.count * Info(block.first.dtype).size_bytes)};
}

uint32_t Crc(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

// Protocol 2, with only what torch's restricted unpickler allows.
class StateDictPickler {
 public:
  void Add(const std::string& key, const StoredTensor& tensor, size_t storage) {
    const ElementType& type = *tensor.type;
    const TensorSource& values = tensor.values();
    if (type.is_packed()) {
      throw BadInput(fmt::format("torch has no dtype for '{}', of {}", key, type.name));
    }
    const bool typed = !type.storage_class.empty();
    Text(key);
    Global(typed ? "torch._utils._rebuild_tensor_v2" : "torch._utils._rebuild_tensor_v3");
    bytes_ += "((";
    Text("storage");
    Global(typed ? type.storage_class : "torch.storage.UntypedStorage");
    Text(std::to_string(storage));
    Text("cpu");
    Int(values.size() * (typed ? 1 : values.width()));
    bytes_ += "tQ";  // The persistent id.
    Int(0);
    for (const auto field : {&Extent::size, &Extent::stride}) {
      bytes_ += '(';
      for (const Extent& extent : RowMajor(values.shape())) Int(extent.*field);
      bytes_ += 't';
    }
    bytes_ += '\x89';  // It needs no gradient, and has no hooks.
    Global("collections.OrderedDict");
    bytes_ += ")R";
    if (!typed) Global(fmt::format("torch.{}", type.name));
    bytes_ += "tRs";  // The call, and its place in the dict.
  }

  std::string Finish() { return std::move(bytes_) + '.'; }

 private:
  void Raw(uint64_t value, int width) {
    for (int i = 0; i < width; ++i) bytes_ += static_cast<char>(value >> (8 * i));
  }
  void Int(int64_t value) {
    bytes_ += value <= INT32_MAX ? "J" : "\x8a\x08";
    Raw(value, value <= INT32_MAX ? 4 : 8);
  }
  void Text(std::string_view text) {
    bytes_ += 'X';
    Raw(text.size(), 4);
    bytes_ += text;
  }
  // Each is spelt once, and then recalled.
  void Global(std::string_view name) {
    const auto [known, is_new] = memo_.emplace(name, memo_.size());
    const size_t dot = name.rfind('.');
    bytes_ += is_new ? fmt::format("c{}\n{}\nq", name.substr(0, dot), name.substr(dot + 1)) : "h";
    Raw(known->second, 1);
  }

  std::string bytes_ = "\x80\x02}";
  std::map<std::string, size_t> memo_;
};

// Writes each tensor to its entry, and sets that entry's checksum.
void WriteStorages(std::span<const Reading> readings, std::span<ZipEntry> entries,
                   const Draft& draft, const OnProgress& progress) {
  std::mutex mutex;
  ReadBlocks(readings, "writing", progress, [&](const Block& block) {
    ZipEntry& entry = entries[block.reading];
    const std::string_view bytes = BytesOf(block);
    const int64_t offset = block.start * Info(block.first.dtype).size_bytes;
    draft.WriteAt(entry.data_offset + offset, bytes);
    // A CRC is linear: the whole's is the sum of its blocks', each shifted past what follows it.
    const uint32_t share = crc32_combine(Crc(bytes), 0, entry.size - offset - std::ssize(bytes));
    const std::lock_guard lock(mutex);
    entry.crc ^= share;
  });
}

}  // namespace

void WriteSafetensors(std::span<const Entry* const> entries, const Draft& draft,
                      const OnProgress& progress) {
  // transformers refuses a file whose metadata names no framework.
  SafetensorsHeader header{{}, {{"format", "pt"}}};
  std::vector<Reading> readings;
  int64_t size = 0;
  for (const Entry* entry : entries) {
    const StoredTensor& tensor = *entry->tensor();
    // Goldens use a name of our own for it, which no other reader knows.
    if (tensor.type->dtype == DType::kComplex128) {
      throw BadInput(
          fmt::format("safetensors cannot hold '{}', of complex128; write a .pt file", entry->key));
    }
    header.entries.push_back({entry->key, "", tensor.type, tensor.shape()});
    readings.push_back({&tensor.values()});
    size += tensor.size_bytes();
  }
  const std::string start = EncodeSafetensorsHeader(header);
  if (std::ssize(start) > kHeaderBytesMax) {
    throw BadInput("there are too many keys for a safetensors header; write a .pt file");
  }
  draft.Reserve(std::ssize(start) + size);
  draft.WriteAt(0, start);
  ReadBlocks(readings, "writing", progress, [&](const Block& block) {
    const int64_t offset = block.start * Info(block.first.dtype).size_bytes;
    draft.WriteAt(header.entries[block.reading].begin + offset, BytesOf(block));
  });
}

void WriteTorchZip(std::span<const Entry* const> entries, const std::vector<size_t>& ties,
                   const Draft& draft, const OnProgress& progress) {
  StateDictPickler pickler;
  for (size_t i = 0; i < entries.size(); ++i) {
    pickler.Add(entries[i]->key, *entries[i]->tensor(), ties[i]);
  }
  const std::string pickle = pickler.Finish();
  const std::vector<std::pair<std::string_view, std::string_view>> records = {
      {"data.pkl", pickle}, {"byteorder", "little"}, {"version", "3\n"}, {kTensorsOnlyRecord, "1"}};
  std::vector<ZipEntry> zip;
  for (const auto& [name, bytes] : records) {
    zip.push_back({fmt::format("archive/{}", name), std::ssize(bytes), Crc(bytes)});
  }
  std::vector<Reading> readings;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (ties[i] != i) continue;
    const TensorSource& values = entries[i]->tensor()->values();
    zip.push_back({fmt::format("archive/data/{}", i), values.size() * values.width()});
    readings.push_back({&values});
  }
  const int64_t end = PlaceZipEntries(zip);
  draft.Reserve(end);
  for (size_t i = 0; i < records.size(); ++i) draft.WriteAt(zip[i].data_offset, records[i].second);
  WriteStorages(readings, std::span(zip).subspan(records.size()), draft, progress);
  for (const ZipEntry& entry : zip) draft.WriteAt(entry.header_offset, ZipEntryHeader(entry));
  draft.WriteAt(end, ZipDirectory(zip, end));
}

}  // namespace shardcheck
