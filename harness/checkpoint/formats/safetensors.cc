#include "harness/checkpoint/formats/safetensors.h"

#include <algorithm>
#include <cstring>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/checkpoint/formats/json_scan.h"
#include "harness/core/base/json.h"

namespace shardcheck {
namespace {

constexpr int64_t kLengthBytes = sizeof(uint64_t);
// safetensors counts 4-bit floats one by one, and torch in pairs along the last dimension.
constexpr std::string_view kFourBitName = "F4";
constexpr std::string_view kFourBitPairName = "float4_e2m1fn_x2";

// `start` is the file's first bytes.
int64_t HeaderSize(std::string_view start, int64_t file_size) {
  if (file_size < kLengthBytes) {
    throw BadInput(fmt::format("it has {} bytes, too few for a header", file_size));
  }
  uint64_t size = 0;
  std::memcpy(&size, start.data(), kLengthBytes);
  if (size > static_cast<uint64_t>(file_size - kLengthBytes)) {
    throw BadInput(
        fmt::format("it is cut short or damaged: its header claims {} bytes, but {} follow", size,
                    file_size - kLengthBytes));
  }
  if (size > kHeaderBytesMax) {
    throw BadInput(fmt::format("its header is over the limit of {} bytes", kHeaderBytesMax));
  }
  return static_cast<int64_t>(size);
}

// Collects a header's entries, and checks each as it ends.
class HeaderParser {
 public:
  HeaderParser(int64_t data_start, int64_t data_size)
      : data_start_(data_start), data_size_(data_size) {}

  SafetensorsHeader Parse(std::string_view text) {
    ScanJsonObject(text, "its header", [&](const JsonItem& item) { Take(item); });
    FinishEntry();
    RequireUniqueKeys();
    RequireTiling();
    return std::move(header_);
  }

 private:
  void Take(const JsonItem& item) {
    const std::vector<std::string>& path = item.path;
    if (path[0] == "__metadata__") {
      if (path.size() == 2) header_.metadata[path[1]] = item.text;
    } else if (path.size() == 1) {
      FinishEntry();
      header_.entries.push_back({path[0]});
      has_shape_ = false;
      offsets_.clear();
    } else if (path[1] == "dtype") {
      header_.entries.back().dtype_name = item.text;
    } else if (path[1] == "shape" && path.size() == 2) {
      has_shape_ = item.type == JsonItem::Type::kArray && header_.entries.back().shape.empty();
    } else if (path[1] == "shape") {
      header_.entries.back().shape.push_back(item.Count());
    } else if (path[1] == "data_offsets" && path.size() > 2) {
      offsets_.push_back(item.Count());
    }
  }

  void FinishEntry() {
    if (header_.entries.empty()) return;
    SafetensorsEntry& entry = header_.entries.back();
    if (entry.dtype_name.empty() || !has_shape_ || offsets_.size() != 2) {
      const char* field = entry.dtype_name.empty() ? "a \"dtype\""
                          : !has_shape_            ? "a \"shape\""
                                                   : "two \"data_offsets\"";
      throw BadInput(fmt::format("its header's entry '{}' lacks {}", entry.key, field));
    }
    const int64_t begin = offsets_[0];
    const int64_t end = offsets_[1];
    if (begin > end || end > data_size_) {
      throw BadInput(fmt::format(
          "it is cut short or damaged: '{}' lies at bytes {} to {}, but the data has {}", entry.key,
          begin, end, data_size_));
    }
    entry.begin = data_start_ + begin;
    entry.end = data_start_ + end;
    entry.type = FindSafetensorsType(entry.dtype_name);
    if (entry.type == nullptr) return;
    const Shape stored = ForKey(entry.key, [&] { return StoredShape(*entry.type, entry.shape); });
    if (ByteCount(entry.type->dtype, stored) != end - begin) {
      throw BadInput(fmt::format("'{}' has {} bytes, which is not {} of shape {}", entry.key,
                                 end - begin, entry.type->name, Describe(entry.shape)));
    }
    if (entry.dtype_name == kFourBitName && entry.shape.back() % 2 == 0) {
      entry.type = FindTorchType(kFourBitPairName);
      entry.shape = stored;
    }
  }

  void RequireUniqueKeys() const {
    std::vector<std::string_view> keys;
    for (const SafetensorsEntry& entry : header_.entries) keys.emplace_back(entry.key);
    std::sort(keys.begin(), keys.end());
    const auto twice = std::adjacent_find(keys.begin(), keys.end());
    if (twice != keys.end()) throw BadInput(fmt::format("its header has '{}' twice", *twice));
  }

  void RequireTiling() const {
    std::vector<std::pair<int64_t, int64_t>> extents;
    for (const SafetensorsEntry& entry : header_.entries) {
      extents.emplace_back(entry.begin - data_start_, entry.end - data_start_);
    }
    std::sort(extents.begin(), extents.end());
    extents.emplace_back(data_size_, data_size_);
    int64_t covered = 0;
    for (const auto& [begin, end] : extents) {
      if (begin != covered) {
        throw BadInput(fmt::format("its tensors leave a gap or overlap at data byte {}", covered));
      }
      covered = end;
    }
  }

  int64_t data_start_;
  int64_t data_size_;
  SafetensorsHeader header_;
  bool has_shape_ = false;
  Shape offsets_;
};

SafetensorsHeader ParseHeader(std::string_view text, int64_t file_size) {
  const int64_t data_start = kLengthBytes + std::ssize(text);
  return HeaderParser(data_start, file_size - data_start).Parse(text);
}

}  // namespace

SafetensorsHeader ReadSafetensorsHeader(const FileRange& range) {
  const int64_t size =
      HeaderSize(range.Read(0, std::min(range.size, kLengthBytes), "the header"), range.size);
  return ParseHeader(range.Read(kLengthBytes, size, "the header"), range.size);
}

std::string EncodeSafetensorsHeader(SafetensorsHeader& header) {
  for (SafetensorsEntry& entry : header.entries) {
    if (entry.type->name != kFourBitPairName || entry.shape.empty()) continue;
    entry.type = FindSafetensorsType(kFourBitName);
    entry.shape.back() *= 2;
  }
  // Widest elements first, so that every tensor is aligned for readers that map the file.
  int64_t offset = 0;
  for (int width = 16; width > 0; width /= 2) {
    for (SafetensorsEntry& entry : header.entries) {
      if (Info(entry.type->dtype).size_bytes != width) continue;
      entry.begin = offset;
      offset += ByteCount(entry.type->dtype, StoredShape(*entry.type, entry.shape)).value();
      entry.end = offset;
    }
  }
  std::string text = "{";
  if (!header.metadata.empty()) text += "\"__metadata__\":" + Dump(header.metadata);
  for (const SafetensorsEntry& entry : header.entries) {
    if (entry.type->safetensors_name.empty() || entry.key == "__metadata__") {
      throw BadInput(fmt::format("safetensors cannot hold '{}', of {}{}", entry.key,
                                 entry.type->name,
                                 entry.type->is_packed() ? "" : "; write a .pt file"));
    }
    text += fmt::format(R"({}{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                        text.size() > 1 ? "," : "", Dump(entry.key), entry.type->safetensors_name,
                        fmt::join(entry.shape, ","), entry.begin, entry.end);
  }
  text += '}';
  text.append((kLengthBytes - text.size() % kLengthBytes) % kLengthBytes, ' ');
  const int64_t text_size = std::ssize(text);
  text.insert(0, kLengthBytes, '\0');
  std::memcpy(text.data(), &text_size, kLengthBytes);
  for (SafetensorsEntry& entry : header.entries) {
    entry.begin += std::ssize(text);
    entry.end += std::ssize(text);
  }
  return text;
}

std::string EncodeSafetensors(const State& state) {
  SafetensorsHeader header;
  for (const NamedTensor& entry : state) {
    header.entries.push_back({entry.key, "", &TypeOf(entry.tensor.dtype()), entry.tensor.shape()});
  }
  std::string bytes = EncodeSafetensorsHeader(header);
  for (size_t i = 0; i < state.size(); ++i) {
    const SafetensorsEntry& entry = header.entries[i];
    bytes.resize(std::max<size_t>(bytes.size(), entry.end));
    bytes.replace(entry.begin, entry.end - entry.begin, state[i].tensor.bytes());
  }
  return bytes;
}

State DecodeSafetensors(std::string_view bytes) {
  const int64_t size = HeaderSize(bytes, std::ssize(bytes));
  State state;
  for (SafetensorsEntry& entry :
       ParseHeader(bytes.substr(kLengthBytes, size), std::ssize(bytes)).entries) {
    if (entry.type == nullptr || !entry.type->numeric) {
      throw BadInput(fmt::format("'{}' has the unknown dtype '{}'", entry.key, entry.dtype_name));
    }
    std::string data(bytes.substr(entry.begin, entry.end - entry.begin));
    state.push_back({std::move(entry.key), {entry.type->dtype, entry.shape, std::move(data)}, ""});
  }
  return state;
}

}  // namespace shardcheck
