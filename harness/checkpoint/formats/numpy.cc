// The .npy header is that of numpy/lib/format.py, versions 1.0 to 3.0.

#include "harness/checkpoint/formats/numpy.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/byte_stream.h"
#include "harness/checkpoint/formats/decompressor.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/checkpoint/formats/state_walker.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

constexpr std::string_view kNpySuffix = ".npy";

class CopiedBytes : public ByteSource {
 public:
  CopiedBytes(std::string_view bytes, std::string file) : bytes_(bytes), file_(std::move(file)) {}
  void Read(int64_t offset, int64_t count, char* out) const override {
    bytes_.copy(out, count, offset);
  }
  std::string name() const override { return file_; }

 private:
  std::string bytes_;
  std::string file_;
};

class BigEndianBytes : public ByteSource {
 public:
  BigEndianBytes(std::shared_ptr<const ByteSource> bytes, const DTypeInfo& info)
      : bytes_(std::move(bytes)),
        width_(info.size_bytes / (info.family == Family::kComplex ? 2 : 1)) {}
  void Read(int64_t offset, int64_t count, char* out) const override {
    bytes_->Read(offset, count, out);
    for (char* number = out; number < out + count; number += width_) {
      std::reverse(number, number + width_);
    }
  }
  std::string name() const override { return bytes_->name(); }

 private:
  std::shared_ptr<const ByteSource> bytes_;
  int width_;
};

struct ArrayHeader {
  // A kind and a width in bytes: "f4".
  std::string code;
  bool big_endian;
  bool fortran;
  Shape shape;
};

const ElementType* FindNumpyType(std::string_view code) {
  // numpy has no bfloat16 or float8 of its own.
  constexpr std::array<std::pair<std::string_view, DType>, 14> kCodes = {
      {{"b1", DType::kBool},
       {"u1", DType::kUInt8},
       {"i1", DType::kInt8},
       {"u2", DType::kUInt16},
       {"i2", DType::kInt16},
       {"u4", DType::kUInt32},
       {"i4", DType::kInt32},
       {"u8", DType::kUInt64},
       {"i8", DType::kInt64},
       {"f2", DType::kFloat16},
       {"f4", DType::kFloat32},
       {"f8", DType::kFloat64},
       {"c8", DType::kComplex64},
       {"c16", DType::kComplex128}}};
  for (const auto& [known, dtype] : kCodes) {
    if (known == code) return &TypeOf(dtype);
  }
  return nullptr;
}

// The values are the `size` bytes at `offset`.
std::variant<DenseTensor, Unreadable> ViewArray(const ArrayHeader& header,
                                                std::shared_ptr<const ByteSource> bytes,
                                                int64_t offset, int64_t size) {
  const ElementType* type = FindNumpyType(header.code);
  if (type == nullptr) {
    return Unreadable{fmt::format("a numpy array of the dtype {}", Abridged(header.code, 60))};
  }
  RequireShape(type->dtype, header.shape);
  if (const int64_t needed = ByteCount(type->dtype, header.shape).value(); needed != size) {
    throw BadInput(fmt::format("it is {}: an array of {} {} has {} bytes, but there are {}",
                               size < needed ? "cut short" : "followed by other data", type->name,
                               Describe(header.shape), needed, size));
  }
  if (header.big_endian) bytes = std::make_shared<BigEndianBytes>(bytes, Info(type->dtype));
  std::vector<Extent> extents = RowMajor(header.shape);
  if (header.fortran) {
    extents = RowMajor({header.shape.rbegin(), header.shape.rend()});
    std::reverse(extents.begin(), extents.end());
  }
  return DenseTensor{type, header.shape, {std::move(bytes), offset, std::move(extents)}};
}

// The text from a key's value on, in the Python dict that is an .npy header.
std::string_view NpyField(std::string_view header, std::string_view key) {
  // A structured dtype comes first, and may have fields of any name.
  const std::string label = fmt::format("'{}':", key);
  const size_t at = key == "descr" ? header.find(label) : header.rfind(label);
  if (at == std::string_view::npos) throw BadInput(fmt::format("its header lacks '{}'", key));
  header.remove_prefix(at + label.size());
  return header.substr(std::min(header.size(), header.find_first_not_of(' ')));
}

Shape ParseNpyShape(std::string_view text) {
  const size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) {
    throw BadInput("its header's shape is no tuple");
  }
  Shape shape;
  for (std::string item : Split(text.substr(1, end - 1), ',')) {
    // Python 2 wrote long ints with an L.
    std::erase_if(item, [](char c) { return c == ' ' || c == 'L'; });
    if (item.empty()) continue;
    const char* last = item.data() + item.size();
    const auto [stop, error] = std::from_chars(item.data(), last, shape.emplace_back());
    if (error != std::errc() || stop != last) {
      throw BadInput(fmt::format("its header has the size '{}'", Abridged(item, 30)));
    }
  }
  return shape;
}

Entry ReadNpyEntry(std::string key, const FileRange& range) {
  constexpr int64_t kNpyHeaderBytesMax = 1 << 20;
  if (Sniff(range) != Container::kNpy) throw BadInput("it does not start as a .npy file does");
  ByteStream in(range, "header", kNpyHeaderBytesMax);
  const auto version = static_cast<int>(static_cast<uint8_t>(in.Take(8)[6]));
  if (version < 1 || version > 3) {
    throw BadInput(fmt::format("version {} of the .npy format is not known", version));
  }
  const std::string text(in.Counted(version == 1 ? 2 : 4));
  const std::string_view dtype = NpyField(text, "descr");
  const std::string_view order = NpyField(text, "fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False")) {
    throw BadInput("its header's fortran_order is neither True nor False");
  }
  const bool plain = dtype.size() > 2 && dtype[0] == '\'' && dtype[1] != '\'';
  const ArrayHeader header{plain ? std::string(dtype.substr(2, dtype.find('\'', 2) - 2)) : "record",
                           plain && dtype[1] == '>', order.starts_with("True"),
                           ParseNpyShape(NpyField(text, "shape"))};
  if (const int64_t size = range.size - in.position();
      header.code.find_first_of("SUMm") == 0 && size <= kHeaderBytesMax) {
    const size_t hash =
        std::hash<std::string>()(text + range.Read(in.position(), size, "its values"));
    return {std::move(key),
            Literal{fmt::format("numpy.ndarray({} {} with hash 0x{:016x})",
                                Abridged(header.code, 60), Describe(header.shape), hash)}};
  }
  auto content =
      ViewArray(header, range.file, range.offset + in.position(), range.size - in.position());
  return WholeEntry(std::move(key), Widened(std::move(content)), Standing::kState);
}

void Transpose(const Shape& axes, DenseTensor& tensor) {
  Shape all(tensor.shape.size());
  std::iota(all.begin(), all.end(), 0);
  if (!std::is_permutation(axes.begin(), axes.end(), all.begin(), all.end())) {
    throw BadInput(fmt::format("{} is no order of its dimensions", Describe(axes)));
  }
  const std::vector<Extent> stored = tensor.chunk.extents;
  for (size_t dim = 0; dim < axes.size(); ++dim) {
    tensor.chunk.extents[dim] = stored[axes[dim]];
    tensor.shape[dim] = stored[axes[dim]].size;
  }
}

std::string_view CodeOf(Pickled dtype) {
  if (!dtype.Named("dtype") || !dtype.Arguments()[0].is(Pickled::Type::kText)) return "other";
  return dtype.Arguments()[0].Text();
}

}  // namespace

Checkpoint ReadNpy(const FileRange& range) {
  Checkpoint checkpoint{{}, "npy", "numpy"};
  checkpoint.tensors_only = true;
  checkpoint.Add(ReadNpyEntry("", range));
  return checkpoint;
}

bool IsNpz(const ZipReader& zip) {
  const auto is_array = [](const std::string& name) { return name.ends_with(kNpySuffix); };
  const std::vector<std::string> names = zip.Names();
  return !names.empty() && std::all_of(names.begin(), names.end(), is_array);
}

Checkpoint ReadNpz(const ZipReader& zip) {
  Checkpoint checkpoint{{}, "npz", "numpy"};
  checkpoint.tensors_only = true;
  Decompressor decompressor;
  for (const std::string& name : zip.Names()) {
    const std::string key = name.substr(0, name.size() - kNpySuffix.size());
    checkpoint.Add(ForKey(key, [&] { return ReadNpyEntry(key, zip.Unpack(name, decompressor)); }));
  }
  return checkpoint;
}

bool PickledArray::holds_numbers() const { return CodeOf(dtype).find_first_of("OSUMm") != 0; }

std::optional<PickledArray> AsPickledArray(Pickled value) {
  if (!value.is(Pickled::Type::kObject) || !value.Name().starts_with("numpy.")) return {};
  // numpy saves an array in one way up to protocol 4, and in another from 5.
  const Pickled state = value.State();
  if (value.Named("_reconstruct") && state.is_sequence() && state.size() == 5) {
    return PickledArray{state[2], state[1], state[3].Int() != 0, state[4]};
  }
  const Pickled arguments = value.Arguments();
  if (value.Named("_frombuffer") && arguments.size() >= 4) {
    PickledArray array{arguments[1], arguments[2], arguments[3].Text() == "F", arguments[0]};
    if (arguments.size() > 4 && !arguments[4].is_none()) array.axes = arguments[4];
    return array;
  }
  return std::nullopt;
}

std::variant<DenseTensor, Unreadable> PickledArrayReader::Read(const PickledArray& array) {
  const std::string code(CodeOf(array.dtype));
  if (FindNumpyType(code) == nullptr) return ViewArray({code}, nullptr, 0, 0);
  const std::string_view data = array.data.Text();
  std::shared_ptr<const ByteSource>& copy = copies_[array.data.id()];
  if (!copy) copy = std::make_shared<CopiedBytes>(data, file_);
  const bool big_endian = array.dtype.State()[1].Text() == ">";
  auto view =
      ViewArray({code, big_endian, array.fortran, array.shape.Ints()}, copy, 0, std::ssize(data));
  if (array.axes) Transpose(array.axes->Ints(), std::get<DenseTensor>(view));
  return view;
}

}  // namespace shardcheck
