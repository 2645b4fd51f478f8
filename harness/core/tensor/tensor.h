#pragma once

#include <complex>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/core/tensor/dtype.h"
#include "harness/core/tensor/spool.h"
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

// A dense row-major tensor with little-endian bytes. It owns them, or else it is *streamed*: it
// reads them on demand, and its copies share where they come from. Only `bytes` and `Set` bring a
// streamed tensor into memory whole. Only `Block` may be called on one from several threads.
class Tensor {
 public:
  // Returns the bytes of `count` elements, from element `start` on.
  using Reader = std::function<std::string(int64_t start, int64_t count)>;

  // Where a streamed tensor's bytes lie, if they do so as they are.
  struct Place {
    std::shared_ptr<const Spool> spool;
    int64_t offset_bytes = 0;
  };

  Tensor() : Tensor(DType::kFloat32, {0}) {}
  // All zeros.
  Tensor(DType dtype, Shape shape);
  // Requires as many bytes as the dtype and shape need.
  Tensor(DType dtype, Shape shape, std::string bytes);
  static Tensor Streamed(DType dtype, Shape shape, Reader reader);
  static Tensor Spooled(DType dtype, Shape shape, Place place);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }
  int64_t size_bytes() const { return size_ * Info(dtype_).size_bytes; }
  bool streamed() const { return reader_ != nullptr; }
  const Place& place() const { return place_; }
  // Valid as long as what `Elements` returns.
  const std::string& bytes() const;

  // The bytes of `count` elements, valid while the tensor is, but for a streamed one only until its
  // elements are next asked for.
  std::string_view Elements(int64_t index, int64_t count = 1) const;
  // A copy of the bytes of `count` elements.
  std::string Block(int64_t start, int64_t count) const;
  Number At(int64_t index) const;
  // Rounds once.
  void Set(int64_t index, Number value);

  bool operator==(const Tensor& other) const;

 private:
  DType dtype_;
  Shape shape_;
  int64_t size_;
  // The elements from `first_` on: all of them, or those of a streamed tensor that were last read.
  mutable std::string bytes_;
  mutable int64_t first_ = 0;
  std::shared_ptr<const Reader> reader_;
  Place place_;
};

// Whether tensors of one dtype have the same elements in row-major order, whatever their shapes.
bool SameBytes(const Tensor& a, const Tensor& b);

// `tensor` after `rewrite(start, block)` has changed each block in place. Streamed if `tensor` is,
// and then it keeps `rewrite`.
Tensor Rewritten(const Tensor& tensor, const std::function<void(int64_t, Tensor&)>& rewrite);

// Calls `visit(start, count)` for each block of a tensor in turn, until it returns false. Returns
// whether it never did. Throws Interrupted.
bool EveryBlockOf(const Tensor& tensor, const std::function<bool(int64_t, int64_t)>& visit);

// Appends the tensor to `spool`, a block at a time, and returns it as it lies there.
Tensor MoveToSpool(const Tensor& tensor, const std::shared_ptr<Spool>& spool);

// Streamed if `tensor` is.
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

// Moves to one spool the streamed tensors that lie in none.
State SpoolState(State state);

}  // namespace shardcheck
