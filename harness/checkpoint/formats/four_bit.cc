#include "harness/checkpoint/formats/four_bit.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/json_scan.h"

namespace shardcheck {
namespace {

constexpr int64_t kCodes = 16;

// The scales of `count` blocks from `first`.
using BlockScales = std::function<std::vector<double>(int64_t first, int64_t count)>;

double RoundedTo(DType dtype, double value) {
  return DecodeFloat(EncodeFloat(value, Info(dtype)), Info(dtype));
}

// torch computes in float32 and then rounds to a narrower dtype.
double Computed(DType dtype, double value) { return RoundedTo(dtype, static_cast<float>(value)); }

// Two codes to a byte, the first in the high half. A value is table[code] times its block's scale.
class FourBitBytes : public ByteSource {
 public:
  FourBitBytes(DType dtype, TensorSource packed, Tensor table, int64_t block, BlockScales scales)
      : info_(Info(dtype)),
        packed_(std::move(packed)),
        table_(std::move(table)),
        block_(block),
        scales_(std::move(scales)) {}

  void Read(int64_t offset, int64_t count, char* out) const override {
    const int64_t width = info_.size_bytes;
    const int64_t start = offset / width;
    const int64_t end = start + count / width;
    // The bytes may be stored as wider elements.
    const int64_t codes = 2 * packed_.width();
    const Tensor packed = packed_.Read(start / codes, (end - 1) / codes - start / codes + 1);
    const int64_t packed_start = start / codes * codes;
    int64_t index = start;
    for (const double scale : scales_(start / block_, (end - 1) / block_ - start / block_ + 1)) {
      std::array<uint64_t, kCodes> values = {};
      for (int code = 0; code < kCodes; ++code) {
        values.at(code) = EncodeFloat(static_cast<float>(table_.At(code).real() * scale), info_);
      }
      for (const int64_t stop = std::min(end, (index / block_ + 1) * block_); index < stop;
           ++index) {
        const auto byte = static_cast<uint8_t>(packed.bytes()[(index - packed_start) / 2]);
        std::memcpy(out + (index - start) * width, &values[index % 2 == 0 ? byte >> 4 : byte & 15],
                    width);
      }
    }
  }
  std::string name() const override { return packed_.chunks().front().bytes->name(); }

 private:
  const DTypeInfo& info_;
  TensorSource packed_;
  Tensor table_;
  int64_t block_;
  BlockScales scales_;
};

int64_t BlocksOf(int64_t count, int64_t block) {
  if (block < 1 || block > kTensorBytesMax) {
    throw BadInput(fmt::format("its block size is {}", block));
  }
  return (count + block - 1) / block;
}

const TensorSource& RequireSize(const TensorSource& part, std::string_view name, int64_t size) {
  if (part.size() == size) return part;
  throw BadInput(fmt::format("its {} has {} values, but needs {}", name, part.size(), size));
}

const ElementType& QuantizedType(std::string_view name, const Shape& shape) {
  const ElementType* type = FindTorchType(name);
  if (type == nullptr || Info(type->dtype).family != Family::kFloat ||
      type->dtype == DType::kFloat64) {
    throw BadInput(fmt::format("its 4-bit values stand for '{}', which is not supported", name));
  }
  RequireShape(type->dtype, shape);
  return *type;
}

DenseTensor Dequantized(const ElementType& type, const Shape& shape, const TensorSource& packed,
                        const TensorSource& table, int64_t block, BlockScales scales) {
  const int64_t bytes = (ElementCount(shape) + 1) / 2;
  RequireSize(packed, "packed data", BlocksOf(bytes, packed.width()));
  const auto values = std::make_shared<FourBitBytes>(
      type.dtype, packed, RequireSize(table, "table", kCodes).ReadAll(), block, std::move(scales));
  return {&type, shape, {values, 0, RowMajor(shape)}};
}

// For each of `count` blocks from `first`, `combine(its value in fine, its group's in coarse)`.
BlockScales TwoLevelScales(const TensorSource& fine, const TensorSource& coarse, int64_t group,
                           const std::function<double(double, double)>& combine) {
  return [=](int64_t first, int64_t count) {
    const Tensor own = fine.Read(first, count);
    const Tensor shared =
        coarse.Read(first / group, (first + count - 1) / group - first / group + 1);
    std::vector<double> scales(count);
    for (int64_t i = 0; i < count; ++i) {
      scales[i] = combine(own.At(i).real(), shared.At((first + i) / group - first / group).real());
    }
    return scales;
  };
}

// The JSON in a weight's `quant_state` tensor.
struct QuantState {
  std::string dtype;
  Shape shape;
  int64_t block = 0;
  std::optional<int64_t> nested_block;
  double nested_offset = 0;
};

QuantState ParseQuantState(const TensorSource& stored) {
  if (stored.size() > 65536) throw BadInput("its quant_state is far too long");
  QuantState state;
  std::unordered_set<std::string> fields;
  ScanJsonObject(stored.ReadAll().bytes(), "its quant_state", [&](const JsonItem& item) {
    const std::string& field = item.path[0];
    if (item.type != JsonItem::Type::kOther) fields.insert(field);
    if (field == "dtype") state.dtype = item.text;
    if (field == "shape" && item.path.size() > 1) state.shape.push_back(item.Count());
    if (field == "blocksize") state.block = item.Count();
    if (field == "nested_blocksize") state.nested_block = item.Count();
    if (field == "nested_offset") state.nested_offset = item.real;
  });
  std::vector<std::string> needed = {"dtype", "shape", "blocksize"};
  if (state.nested_block) needed.insert(needed.end(), {"nested_blocksize", "nested_offset"});
  for (const std::string& field : needed) {
    if (!fields.contains(field)) throw BadInput(fmt::format("its quant_state lacks \"{}\"", field));
  }
  return state;
}

// `part` finds the tensor whose key is the weight's and a suffix.
DenseTensor DequantizeWeight(const QuantState& state,
                             const std::function<const TensorSource&(const char*)>& part) {
  const ElementType& type = QuantizedType(state.dtype, state.shape);
  const int64_t blocks = BlocksOf(ElementCount(state.shape), state.block);
  const TensorSource& absmax = RequireSize(part(".absmax"), "absmax", blocks);
  BlockScales scales = TwoLevelScales(absmax, absmax, 1, [](double own, double) { return own; });
  if (state.nested_block) {
    if (absmax.dtype() != DType::kUInt8) throw BadInput("its nested absmax is not uint8");
    const Tensor table = RequireSize(part(".nested_quant_map"), "nested_quant_map", 256).ReadAll();
    const double offset = static_cast<float>(state.nested_offset);
    scales = TwoLevelScales(
        absmax,
        RequireSize(part(".nested_absmax"), "nested_absmax", BlocksOf(blocks, *state.nested_block)),
        *state.nested_block, [=](double code, double scale) {
          const double product = table.At(static_cast<int64_t>(code)).real() * scale;
          return RoundedTo(DType::kFloat32, RoundedTo(DType::kFloat32, product) + offset);
        });
  } else if (Info(absmax.dtype()).family != Family::kFloat) {
    throw BadInput("its absmax holds codes, but its quant_state lacks \"nested_blocksize\"");
  }
  return Dequantized(type, state.shape, part(""), part(".quant_map"), state.block, scales);
}

}  // namespace

DenseTensor DequantizeTorchao(const TorchFile& file, const TensorCall& call) {
  const Pickled state = call.state.value();
  const auto part = [&](const char* name) { return RequireTensor(file, state.At(name)).Source(); };
  const Shape shape = call.arguments[2].Ints();
  const ElementType& type = QuantizedType(call.arguments[1].Name(), shape);
  const int64_t block = state.At("block_size").Int();
  const int64_t group = state.At("scaler_block_size").Int();
  const int64_t blocks = BlocksOf(ElementCount(shape), block);
  const double mean = RequireSize(part("scaler_mean"), "scaler_mean", 1).ReadAll().At(0).real();
  const BlockScales scales = TwoLevelScales(
      RequireSize(part("quantized_scalers"), "quantized_scalers", blocks),
      RequireSize(part("quantization_factor"), "quantization_factor", BlocksOf(blocks, group)),
      group, [mean, dtype = type.dtype](double scaler, double factor) {
        return Computed(dtype, Computed(dtype, scaler / factor) + mean);
      });
  return Dequantized(type, shape, part("quantized_data"), part("nf4"), block, scales);
}

void DequantizeBitsAndBytes(Checkpoint& checkpoint) {
  std::unordered_map<std::string_view, Entry*> by_key;
  for (Entry& entry : checkpoint.entries) by_key.emplace(entry.key, &entry);
  std::unordered_set<std::string> used;
  for (const Entry& entry : checkpoint.entries) {
    const size_t end = entry.key.rfind(".quant_state.bitsandbytes__");
    if (end == std::string::npos || entry.tensor() == nullptr) continue;
    const std::string key = entry.key.substr(0, end);
    size_t copies = 1;
    size_t copy = 0;
    const auto part = [&](const char* suffix) -> const TensorSource& {
      const auto found = by_key.find(key + suffix);
      if (found == by_key.end() || found->second->tensor() == nullptr) {
        throw BadInput(fmt::format("it needs the tensor '{}{}'", key, suffix));
      }
      if (*suffix != '\0') used.insert(key + suffix);
      const std::vector<TensorSource>& replicas = found->second->tensor()->copies;
      copies = std::max(copies, replicas.size());
      return replicas[copy % replicas.size()];
    };
    StoredTensor weight{nullptr, {}, "dequantised from bitsandbytes"};
    ForKey(key, [&] {
      for (const auto& states = entry.tensor()->copies; copy < copies; ++copy) {
        DenseTensor dense = DequantizeWeight(ParseQuantState(states[copy % states.size()]), part);
        if (copy > 0 && (dense.type != weight.type || dense.shape != weight.values().shape())) {
          throw BadInput("its quant_state differs between ranks");
        }
        if (!part("").chunks().empty()) dense.chunk.rank = part("").chunks().front().rank;
        weight.type = dense.type;
        weight.copies.push_back(dense.Source());
      }
    });
    by_key.at(key)->content = std::move(weight);
    used.insert(entry.key);
  }
  std::erase_if(checkpoint.entries, [&](const Entry& entry) { return used.contains(entry.key); });
}

}  // namespace shardcheck
