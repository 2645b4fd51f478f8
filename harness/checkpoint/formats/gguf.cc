// The layout is that of ggml's docs/gguf.md, and the block sizes those of its `gguf` package.

#include "harness/checkpoint/formats/gguf.h"

#include <algorithm>
#include <bit>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/byte_stream.h"
#include "harness/checkpoint/formats/spelling.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

constexpr uint64_t kGgufText = 8, kGgufArray = 9;

// Null for an unknown id.
const ElementType* FindGgmlType(uint64_t id) {
  static const std::map<uint64_t, DType> plain = {
      {0, DType::kFloat32}, {1, DType::kFloat16}, {24, DType::kInt8},    {25, DType::kInt16},
      {26, DType::kInt32},  {27, DType::kInt64},  {28, DType::kFloat64}, {30, DType::kBFloat16}};
  const auto blocks = [](std::string_view name, int values, int bytes) {
    return ElementType{name, "", "", DType::kUInt8, false, {values, bytes}};
  };
  static const std::map<uint64_t, ElementType> quantized = {
      {2, blocks("Q4_0", 32, 18)},      {3, blocks("Q4_1", 32, 20)},
      {6, blocks("Q5_0", 32, 22)},      {7, blocks("Q5_1", 32, 24)},
      {8, blocks("Q8_0", 32, 34)},      {10, blocks("Q2_K", 256, 84)},
      {11, blocks("Q3_K", 256, 110)},   {12, blocks("Q4_K", 256, 144)},
      {13, blocks("Q5_K", 256, 176)},   {14, blocks("Q6_K", 256, 210)},
      {15, blocks("Q8_K", 256, 292)},   {16, blocks("IQ2_XXS", 256, 66)},
      {17, blocks("IQ2_XS", 256, 74)},  {18, blocks("IQ3_XXS", 256, 98)},
      {19, blocks("IQ1_S", 256, 50)},   {20, blocks("IQ4_NL", 32, 18)},
      {21, blocks("IQ3_S", 256, 110)},  {22, blocks("IQ2_S", 256, 82)},
      {23, blocks("IQ4_XS", 256, 136)}, {29, blocks("IQ1_M", 256, 56)},
      {34, blocks("TQ1_0", 256, 54)},   {35, blocks("TQ2_0", 256, 66)},
      {39, blocks("MXFP4", 32, 17)},    {40, blocks("NVFP4", 64, 36)},
      {41, blocks("Q1_0", 128, 18)}};
  if (plain.contains(id)) return &TypeOf(plain.at(id));
  return quantized.contains(id) ? &quantized.at(id) : nullptr;
}

struct GgufTensor {
  std::string key;
  Shape shape;
  uint64_t type_id = 0;
  // From the start of the data.
  uint64_t offset = 0;
};

class GgufReader {
 public:
  explicit GgufReader(const FileRange& range)
      : range_(range), in_(range, "header", kHeaderBytesMax) {}

  Checkpoint Read() {
    in_.Take(4);
    const uint64_t version = in_.Unsigned(4);
    if (version > 0xFFFF) throw BadInput("it is big-endian GGUF, which is not supported");
    if (version != 2 && version != 3) {
      throw BadInput(fmt::format("it is GGUF version {}; only 2 and 3 are read", version));
    }
    checkpoint_.writer = fmt::format("GGUF {}", version);
    checkpoint_.tensors_only = true;
    const uint64_t tensor_count = in_.Unsigned(8);
    const uint64_t field_count = in_.Unsigned(8);
    if (std::max(tensor_count, field_count) > kKeysMax) {
      throw BadInput(fmt::format("it is damaged, or over the limit of {} keys", kKeysMax));
    }
    for (uint64_t i = 0; i < field_count; ++i) ReadField();
    std::vector<GgufTensor> tensors;
    for (uint64_t i = 0; i < tensor_count; ++i) tensors.push_back(ReadTensorInfo());
    AddTensors(tensors);
    return std::move(checkpoint_);
  }

 private:
  std::string Value(uint64_t type, int depth) {
    // By type id; text and arrays have no fixed width.
    constexpr std::array kScalars = {DType::kUInt8,  DType::kInt8,  DType::kUInt16,  DType::kInt16,
                                     DType::kUInt32, DType::kInt32, DType::kFloat32, DType::kBool,
                                     DType::kBool,   DType::kBool,  DType::kUInt64,  DType::kInt64,
                                     DType::kFloat64};
    if (type >= kScalars.size()) throw BadInput(fmt::format("its type {} is not known", type));
    if (type == kGgufText) return SpellText(in_.Counted(8));
    if (type == kGgufArray) return Array(depth);
    const DTypeInfo& info = Info(kScalars.at(type));
    const uint64_t bits = in_.Unsigned(info.size_bytes);
    if (info.family == Family::kBool) return bits != 0 ? "True" : "False";
    if (info.family == Family::kFloat) return SpellFloat(DecodeFloat(bits, info));
    if (info.family == Family::kUnsigned) return std::to_string(bits);
    const int unused = 64 - 8 * info.size_bytes;
    return std::to_string(static_cast<int64_t>(bits << unused) >> unused);
  }

  // A vocabulary has hundreds of thousands of items, so a long array is spelt as a hash.
  std::string Array(int depth) {
    constexpr uint64_t kSpeltItemsMax = 64;
    if (depth > kNestingMax) throw BadInput(fmt::format("it nests over {} deep", kNestingMax));
    const uint64_t type = in_.Unsigned(4);
    const uint64_t count = in_.Unsigned(8);
    std::string text;
    for (uint64_t i = 0; i < count; ++i) {
      text += (i == 0 ? "" : ", ") + Value(type, depth + 1);
      if (count <= kSpeltItemsMax) continue;
      text = fmt::format("{:016x}", std::hash<std::string>()(text));
    }
    if (count <= kSpeltItemsMax) return "[" + text + "]";
    return fmt::format("array({} with hash 0x{})", count, text);
  }

  void ReadField() {
    std::string key(in_.Counted(8));
    const uint64_t type = in_.Unsigned(4);
    std::string text = ForKey(Abridged(key, 60), [&] {
      if (key != "general.alignment") return Value(type, 0);
      alignment_ = in_.Unsigned(4);
      if (type != 4 || !std::has_single_bit(alignment_)) throw BadInput("it is no power of two");
      return std::to_string(alignment_);
    });
    // These say how the model was spread over files, which is no part of it.
    if (key.starts_with("split.")) return;
    checkpoint_.Add({std::move(key), Literal{std::move(text)}, Standing::kAuxiliary});
  }

  GgufTensor ReadTensorInfo() {
    GgufTensor tensor{std::string(in_.Counted(8))};
    const uint64_t dimensions = in_.Unsigned(4);
    if (dimensions > kDimensionsMax) {
      throw BadInput(fmt::format("a tensor has over {} dimensions", kDimensionsMax));
    }
    tensor.shape.resize(dimensions);
    for (size_t dim = dimensions; dim-- > 0;) {
      tensor.shape[dim] = static_cast<int64_t>(in_.Unsigned(8));
    }
    tensor.type_id = in_.Unsigned(4);
    tensor.offset = in_.Unsigned(8);
    return tensor;
  }

  uint64_t Aligned(uint64_t offset) const {
    return (offset + alignment_ - 1) / alignment_ * alignment_;
  }

  // Tensors follow each other, each padded to the alignment. Holding them to that shows a header
  // that is damaged, or that leaves out a tensor.
  void AddTensors(std::vector<GgufTensor>& tensors) {
    std::stable_sort(tensors.begin(), tensors.end(),
                     [](const GgufTensor& a, const GgufTensor& b) { return a.offset < b.offset; });
    const auto start = std::min<uint64_t>(Aligned(in_.position()), range_.size);
    const FileRange data = range_.Part(start, range_.size - start, "the data");
    // Unknown after a tensor of an unknown type.
    std::optional<uint64_t> next = 0;
    for (GgufTensor& tensor : tensors) {
      if (tensor.offset != next.value_or(tensor.offset)) {
        throw BadInput(fmt::format("its tensors leave a gap or overlap before '{}'", tensor.key));
      }
      const ElementType* type = FindGgmlType(tensor.type_id);
      if (type == nullptr) {
        next.reset();
        checkpoint_.Add({std::move(tensor.key),
                         Unreadable{fmt::format("a tensor of the ggml type {}", tensor.type_id)}});
        continue;
      }
      const Shape stored = ForKey(tensor.key, [&] { return StoredShape(*type, tensor.shape); });
      const FileRange bytes = data.Part(tensor.offset, ByteCount(type->dtype, stored).value(),
                                        fmt::format("'{}'", tensor.key));
      next = Aligned(tensor.offset + bytes.size);
      checkpoint_.Add(
          {std::move(tensor.key), ContiguousTensor(*type, tensor.shape, bytes.file, bytes.offset)});
    }
    if (next && *next < static_cast<uint64_t>(data.size)) {
      throw BadInput(fmt::format("it has {} bytes after its last tensor", data.size - *next));
    }
  }

  const FileRange& range_;
  ByteStream in_;
  uint64_t alignment_ = 32;
  Checkpoint checkpoint_{{}, "gguf"};
};

}  // namespace

Checkpoint ReadGguf(const FileRange& range) { return GgufReader(range).Read(); }

}  // namespace shardcheck
