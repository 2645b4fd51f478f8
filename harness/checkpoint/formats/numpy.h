#pragma once

#include <map>
#include <memory>
#include <optional>
#include <variant>

#include "harness/checkpoint/formats/torch_tensor.h"

namespace shardcheck {

// numpy's arrays of numbers are tensors, in either byte order and in C or Fortran order. All of
// these throw BadInput.

// The one array has an empty key.
Checkpoint ReadNpy(const FileRange& range);

bool IsNpz(const ZipReader& zip);
Checkpoint ReadNpz(const ZipReader& zip);

// An array as a pickle records it, whichever protocol wrote it.
struct PickledArray {
  Pickled dtype;
  Pickled shape;
  bool fortran;
  // Bytes, or a list for an array of objects.
  Pickled data;
  // From protocol 5, how to transpose an array that is in neither order.
  std::optional<Pickled> axes;

  // False for arrays of text, dates and objects.
  bool holds_numbers() const;
};

// Nothing if `value` is no array.
std::optional<PickledArray> AsPickledArray(Pickled value);

// Reads the arrays of one pickle. Their values are copied into memory, once however many arrays
// share them.
class PickledArrayReader {
 public:
  explicit PickledArrayReader(std::string file) : file_(std::move(file)) {}

  std::variant<DenseTensor, Unreadable> Read(const PickledArray& array);

 private:
  std::string file_;
  // By the id of the data.
  std::map<uint32_t, std::shared_ptr<const ByteSource>> copies_;
};

}  // namespace shardcheck
