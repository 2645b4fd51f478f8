#include "harness/core/tensor/tensor.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <numeric>

#include "harness/core/base/errors.h"
#include "harness/core/base/interrupt.h"

namespace shardcheck {

static_assert(std::endian::native == std::endian::little);

int64_t ElementCount(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::optional<int64_t> ByteCount(DType dtype, const Shape& shape) {
  int64_t count = Info(dtype).size_bytes;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) return std::nullopt;
  }
  return count;
}

std::string Describe(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Shape Unravel(int64_t index, const Shape& shape) {
  Shape coordinates(shape.size());
  for (size_t dim = shape.size(); dim-- > 0;) {
    coordinates[dim] = index % shape[dim];
    index /= shape[dim];
  }
  return coordinates;
}

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(ElementCount(shape_)),
      bytes_(ByteCount(dtype, shape_).value(), '\0') {}

Tensor::Tensor(DType dtype, Shape shape, std::string bytes)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(ElementCount(shape_)),
      bytes_(std::move(bytes)) {
  SHARDCHECK_ASSERT(ByteCount(dtype_, shape_) == std::ssize(bytes_));
}

Tensor Tensor::Streamed(DType dtype, Shape shape, Reader reader) {
  Tensor tensor(dtype, {0});
  tensor.shape_ = std::move(shape);
  tensor.size_ = ElementCount(tensor.shape_);
  tensor.reader_ = std::make_shared<const Reader>(std::move(reader));
  return tensor;
}

Tensor Tensor::Spooled(DType dtype, Shape shape, Place place) {
  const int64_t width = Info(dtype).size_bytes;
  Tensor tensor = Streamed(dtype, std::move(shape), [place, width](int64_t start, int64_t count) {
    return place.spool->Read(place.offset_bytes + start * width, count * width);
  });
  tensor.place_ = std::move(place);
  return tensor;
}

const std::string& Tensor::bytes() const {
  Elements(0, size_);
  return bytes_;
}

std::string_view Tensor::Elements(int64_t index, int64_t count) const {
  // Small, since every tensor of a model may keep one.
  constexpr int64_t kWindowElements = 1024;
  const int64_t width = Info(dtype_).size_bytes;
  SHARDCHECK_ASSERT(index >= 0 && index + count <= size_);
  if (index < first_ || (index + count - first_) * width > std::ssize(bytes_)) {
    bytes_ = Block(index, std::clamp(kWindowElements, count, size_ - index));
    first_ = index;
  }
  return std::string_view(bytes_).substr((index - first_) * width, count * width);
}

std::string Tensor::Block(int64_t start, int64_t count) const {
  SHARDCHECK_ASSERT(start >= 0 && count >= 0 && start + count <= size_);
  return streamed() ? (*reader_)(start, count) : std::string(Elements(start, count));
}

bool Tensor::operator==(const Tensor& other) const {
  return dtype_ == other.dtype_ && shape_ == other.shape_ && SameBytes(*this, other);
}

Number Tensor::At(int64_t index) const {
  const DTypeInfo& info = Info(dtype_);
  const std::string_view element = Elements(index);
  const auto word = [&](size_t offset, size_t size) {
    uint64_t bits = 0;
    std::memcpy(&bits, element.data() + offset, size);
    return bits;
  };
  if (info.family == Family::kComplex) {
    const size_t half = element.size() / 2;
    return {DecodeFloat(word(0, half), info), DecodeFloat(word(half, half), info)};
  }
  const uint64_t bits = word(0, element.size());
  if (info.family == Family::kFloat) return DecodeFloat(bits, info);
  if (info.family != Family::kSigned) return static_cast<double>(bits);
  const int spare_bits = 64 - 8 * info.size_bytes;
  return static_cast<double>(static_cast<int64_t>(bits << spare_bits) >> spare_bits);
}

void Tensor::Set(int64_t index, Number value) {
  SHARDCHECK_ASSERT(index >= 0 && index < size());
  if (streamed()) *this = Tensor(dtype_, shape_, Block(0, size_));
  const DTypeInfo& info = Info(dtype_);
  char* element = bytes_.data() + index * info.size_bytes;
  const auto put = [&](size_t offset, size_t size, uint64_t bits) {
    std::memcpy(element + offset, &bits, size);
  };
  if (info.family == Family::kComplex) {
    const size_t half = info.size_bytes / 2;
    put(0, half, EncodeFloat(value.real(), info));
    put(half, half, EncodeFloat(value.imag(), info));
  } else if (info.family == Family::kFloat) {
    put(0, info.size_bytes, EncodeFloat(value.real(), info));
  } else if (info.family == Family::kBool) {
    put(0, 1, value.real() != 0 ? 1 : 0);
  } else {
    put(0, info.size_bytes, std::llrint(std::trunc(value.real())));
  }
}

bool SameBytes(const Tensor& a, const Tensor& b) {
  if (!a.streamed() && !b.streamed()) return a.bytes() == b.bytes();
  return a.dtype() == b.dtype() && a.size() == b.size() &&
         EveryBlockOf(a, [&](int64_t start, int64_t count) {
           return a.Block(start, count) == b.Block(start, count);
         });
}

Tensor Rewritten(const Tensor& tensor, const std::function<void(int64_t, Tensor&)>& rewrite) {
  const auto read = [tensor, rewrite](int64_t start, int64_t count) {
    Tensor block(tensor.dtype(), {count}, tensor.Block(start, count));
    rewrite(start, block);
    return block.bytes();
  };
  return tensor.streamed() ? Tensor::Streamed(tensor.dtype(), tensor.shape(), read)
                           : Tensor(tensor.dtype(), tensor.shape(), read(0, tensor.size()));
}

bool EveryBlockOf(const Tensor& tensor, const std::function<bool(int64_t, int64_t)>& visit) {
  const int64_t block = (int64_t{256} << 10) / Info(tensor.dtype()).size_bytes;
  for (int64_t start = 0; start < tensor.size(); start += block) {
    if (start > 0) ThrowIfInterrupted();
    if (!visit(start, std::min(block, tensor.size() - start))) return false;
  }
  return true;
}

Tensor MoveToSpool(const Tensor& tensor, const std::shared_ptr<Spool>& spool) {
  // Ranks map these bytes, and kernels expect the alignment that torch's allocator gives.
  constexpr int64_t kAlignment = 64;
  spool->Append(std::string((kAlignment - spool->size() % kAlignment) % kAlignment, '\0'));
  const int64_t offset = spool->size();
  EveryBlockOf(tensor, [&](int64_t start, int64_t count) {
    spool->Append(tensor.Block(start, count));
    return true;
  });
  return Tensor::Spooled(tensor.dtype(), tensor.shape(), {spool, offset});
}

State SpoolState(State state) {
  std::shared_ptr<Spool> spool;
  std::map<std::string, const Tensor*> moved;
  for (auto& [key, tensor, same_as] : state) {
    if (!tensor.streamed() || tensor.place().spool != nullptr) continue;
    if (spool == nullptr) spool = std::make_shared<Spool>();
    tensor = moved.contains(same_as) ? *moved[same_as] : MoveToSpool(tensor, spool);
    moved[key] = &tensor;
  }
  return state;
}

Tensor Cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  if (tensor.streamed()) {
    return Tensor::Streamed(dtype, tensor.shape(), [tensor, dtype](int64_t start, int64_t count) {
      return Cast({tensor.dtype(), {count}, tensor.Block(start, count)}, dtype).bytes();
    });
  }
  Tensor cast(dtype, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) cast.Set(i, tensor.At(i));
  return cast;
}

std::string DescribeElement(const Tensor& tensor, int64_t index) {
  const DTypeInfo& info = Info(tensor.dtype());
  const Number value = tensor.At(index);
  if (info.family == Family::kComplex)
    return fmt::format("{:.9}{:+.9}j", value.real(), value.imag());
  if (info.family == Family::kFloat && info.mantissa_bits <= 23) {
    return fmt::format("{}", static_cast<float>(value.real()));
  }
  if (info.family < Family::kFloat && info.size_bytes == 8) {
    uint64_t bits = 0;
    std::memcpy(&bits, tensor.Elements(index).data(), sizeof(bits));
    return info.family == Family::kSigned ? fmt::format("{}", static_cast<int64_t>(bits))
                                          : fmt::format("{}", bits);
  }
  return fmt::format("{}", value.real());
}

}  // namespace shardcheck
