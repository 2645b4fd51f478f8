#pragma once

#include <complex>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/tensor/dtype.h"
#include "shardcheck/placement.h"

namespace shardcheck {

// Wide enough for any element, but for the low bits of the largest 64-bit integers.
using Number = std::complex<double>;

int64_t ElementCount(const Shape& shape);

// Nothing if a size is negative or the product overflows.
std::optional<int64_t> ByteCount(DType dtype, const Shape& shape);

// "[3, 4]".
std::string Describe(const Shape& shape);

// The coordinates of row-major position `index`.
Shape Unravel(int64_t index, const Shape& shape);

// A dense row-major tensor that owns its little-endian bytes.
class Tensor {
 public:
  Tensor() : Tensor(DType::kFloat32, {0}) {}
  // All zeros.
  Tensor(DType dtype, Shape shape);
  // Requires as many bytes as the dtype and shape need.
  Tensor(DType dtype, Shape shape, std::string bytes);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const std::string& bytes() const { return bytes_; }
  int64_t size() const { return std::ssize(bytes_) / Info(dtype_).size_bytes; }

  // The bytes of `count` elements, valid while the tensor is.
  std::string_view Elements(int64_t index, int64_t count = 1) const;
  Number At(int64_t index) const;
  // Rounds once.
  void Set(int64_t index, Number value);

  bool operator==(const Tensor&) const = default;

 private:
  DType dtype_;
  Shape shape_;
  std::string bytes_;
};

Tensor Cast(const Tensor& tensor, DType dtype);

// One element, with as many digits as tell it from its neighbours.
std::string DescribeElement(const Tensor& tensor, int64_t index);

struct NamedTensor {
  std::string key;
  Tensor tensor;
  // An earlier key that is tied to this one, or empty.
  std::string same_as;
};

// In a model's own order.
using State = std::vector<NamedTensor>;

}  // namespace shardcheck
