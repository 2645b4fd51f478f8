#include "harness/tensor/tensor.h"

#include <bit>
#include <cstring>
#include <numeric>

#include "harness/base/errors.h"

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
    : dtype_(dtype), shape_(std::move(shape)), bytes_(ByteCount(dtype, shape_).value(), '\0') {}

Tensor::Tensor(DType dtype, Shape shape, std::string bytes)
    : dtype_(dtype), shape_(std::move(shape)), bytes_(std::move(bytes)) {
  SHARDCHECK_ASSERT(ByteCount(dtype_, shape_) == std::ssize(bytes_));
}

std::string_view Tensor::Elements(int64_t index, int64_t count) const {
  const int64_t width = Info(dtype_).size_bytes;
  SHARDCHECK_ASSERT(index >= 0 && (index + count) * width <= std::ssize(bytes_));
  return std::string_view(bytes_).substr(index * width, count * width);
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

Tensor Cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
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
  return fmt::format("{}", value.real());
}

}  // namespace shardcheck
