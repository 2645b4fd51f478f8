#include "harness/formats/safetensors.h"

#include <algorithm>
#include <cstring>

#include "harness/base/json.h"

namespace shardcheck {
namespace {

constexpr size_t kLengthBytes = sizeof(uint64_t);
// The format's own limit.
constexpr uint64_t kHeaderBytesMax = 100'000'000;

DType SafetensorsDType(const std::string& key, const std::string& name) {
  for (const DTypeInfo& info : AllDTypes()) {
    if (info.safetensors_name == name) return info.dtype;
  }
  throw BadInput(fmt::format("'{}' has the unknown dtype '{}'", key, name));
}

}  // namespace

std::string EncodeSafetensors(const State& state) {
  // Widest elements first, so that every tensor is aligned for readers that map the file.
  std::vector<const NamedTensor*> stored;
  Json header = Json::object();
  for (const NamedTensor& entry : state) {
    stored.push_back(&entry);
    header[entry.key] = {{"dtype", Info(entry.tensor.dtype()).safetensors_name},
                         {"shape", entry.tensor.shape()}};
  }
  std::stable_sort(stored.begin(), stored.end(), [](const NamedTensor* a, const NamedTensor* b) {
    return Info(a->tensor.dtype()).size_bytes > Info(b->tensor.dtype()).size_bytes;
  });
  std::string data;
  for (const NamedTensor* entry : stored) {
    header[entry->key]["data_offsets"] = {data.size(), data.size() + entry->tensor.bytes().size()};
    data += entry->tensor.bytes();
  }
  std::string text = Dump(header);
  text.append((kLengthBytes - text.size() % kLengthBytes) % kLengthBytes, ' ');
  std::string length(kLengthBytes, '\0');
  const uint64_t text_size = text.size();
  std::memcpy(length.data(), &text_size, kLengthBytes);
  return length + text + data;
}

State DecodeSafetensors(std::string_view bytes) {
  if (bytes.size() < kLengthBytes) {
    throw BadInput(fmt::format("it has {} bytes, too few for a header", bytes.size()));
  }
  uint64_t header_size = 0;
  std::memcpy(&header_size, bytes.data(), kLengthBytes);
  bytes.remove_prefix(kLengthBytes);
  if (header_size > std::min<uint64_t>(bytes.size(), kHeaderBytesMax)) {
    throw BadInput(
        fmt::format("its header claims {} bytes, but {} follow", header_size, bytes.size()));
  }
  const Json header = ParseJson(bytes.substr(0, header_size));
  if (!header.is_object()) throw BadInput("its header is not a JSON object");
  const std::string_view data = bytes.substr(header_size);

  State state;
  std::vector<std::pair<uint64_t, uint64_t>> extents;
  for (const auto& [key, entry] : header.items()) {
    if (key == "__metadata__") continue;
    const DType dtype = SafetensorsDType(key, entry.at("dtype"));
    const auto shape = entry.at("shape").get<Shape>();
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
    if (begin > end || end > data.size()) {
      throw BadInput(fmt::format("'{}' lies at bytes {} to {}, but the data has {}", key, begin,
                                 end, data.size()));
    }
    if (ByteCount(dtype, shape) != static_cast<int64_t>(end - begin)) {
      throw BadInput(fmt::format("'{}' has {} bytes, which is not {} of shape {}", key, end - begin,
                                 Info(dtype).name, Describe(shape)));
    }
    extents.emplace_back(begin, end);
    state.push_back({key, Tensor(dtype, shape, std::string(data.substr(begin, end - begin))), ""});
  }
  std::sort(extents.begin(), extents.end());
  extents.emplace_back(data.size(), data.size());
  uint64_t covered = 0;
  for (const auto& [begin, end] : extents) {
    if (begin != covered) {
      throw BadInput(fmt::format("its tensors leave a gap or overlap at data byte {}", covered));
    }
    covered = end;
  }
  return state;
}

}  // namespace shardcheck
