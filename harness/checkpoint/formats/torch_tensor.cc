#include "harness/checkpoint/formats/torch_tensor.h"

#include <cstring>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/four_bit.h"

namespace shardcheck {
namespace {

// A view with torch's `neg` or `conj` bit, whose values are not those of its storage.
class NegatedBytes : public ByteSource {
 public:
  NegatedBytes(std::shared_ptr<const ByteSource> bytes, DType dtype, bool real, bool imaginary)
      : bytes_(std::move(bytes)), info_(Info(dtype)), real_(real), imaginary_(imaginary) {}

  void Read(int64_t offset, int64_t count, char* out) const override {
    bytes_->Read(offset, count, out);
    const int width = info_.size_bytes;
    for (char* element = out; element < out + count; element += width) {
      if (info_.family == Family::kComplex) {
        if (real_) element[width / 2 - 1] ^= '\x80';
        if (imaginary_) element[width - 1] ^= '\x80';
      } else if (real_ && info_.family == Family::kFloat) {
        element[width - 1] ^= '\x80';
      } else if (real_) {
        uint64_t bits = 0;
        std::memcpy(&bits, element, width);
        bits = -bits;
        std::memcpy(element, &bits, width);
      }
    }
  }
  std::string name() const override { return bytes_->name(); }

 private:
  std::shared_ptr<const ByteSource> bytes_;
  const DTypeInfo& info_;
  bool real_;
  bool imaginary_;
};

std::string_view LeafName(std::string_view name) { return name.substr(name.rfind('.') + 1); }

DenseTensor ViewStorage(const FileRange& storage, const ElementType& type, int64_t offset,
                        Shape shape, const Shape& strides) {
  RequireShape(type.dtype, shape);
  if (strides.size() != shape.size()) throw BadInput("it has more or fewer strides than sizes");
  const int64_t width = Info(type.dtype).size_bytes;
  Chunk chunk{storage.file, storage.offset, RowMajor(shape)};
  if (ElementCount(shape) == 0) return {&type, std::move(shape), std::move(chunk)};
  __int128 last = offset;
  bool negative = offset < 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) continue;
    negative |= strides[dim] < 0;
    last += static_cast<__int128>(shape[dim] - 1) * strides[dim];
    chunk.extents[dim].stride = strides[dim];
  }
  if (negative || last >= storage.size / width) {
    throw BadInput(
        fmt::format("its shape {}, strides {} and offset {} overflow a storage of {} values",
                    Describe(shape), Describe(strides), offset, storage.size / width));
  }
  chunk.offset_bytes += offset * width;
  return {&type, std::move(shape), std::move(chunk)};
}

// The arguments are storage, offset, shape, strides, requires_grad, hooks; in v3, a dtype; flags.
std::variant<DenseTensor, Unreadable> ReadStrided(const TorchFile& file, const TensorCall& call) {
  const Pickled arguments = call.arguments;
  if (!arguments[0].is(Pickled::Type::kPersistentId)) {
    return Unreadable{"a tensor that pickle saved, not torch.save"};
  }
  const bool has_dtype = call.function == "_rebuild_tensor_v3";
  const Storage storage = file.FindStorage(arguments[0]);
  const ElementType* type = has_dtype ? FindTorchType(arguments[6].Name()) : storage.type;
  if (type == nullptr) {
    return Unreadable{
        fmt::format("a tensor of {}", has_dtype ? arguments[6].Name() : arguments[0][1].Name())};
  }
  DenseTensor tensor = ViewStorage(storage.range, *type, arguments[1].Int(), arguments[2].Ints(),
                                   arguments[3].Ints());
  const size_t flags_at = has_dtype ? 7 : 6;
  const auto flag = [&](std::string_view name) {
    if (arguments.size() <= flags_at) return false;
    const Pickled value = arguments[flags_at].Find(name);
    return !value.is_none() && value.Int() != 0;
  };
  if (flag("neg") || flag("conj")) {
    tensor.chunk.bytes = std::make_shared<NegatedBytes>(tensor.chunk.bytes, type->dtype,
                                                        flag("neg"), flag("neg") != flag("conj"));
  }
  return tensor;
}

}  // namespace

std::optional<TensorCall> AsTensorCall(Pickled value) {
  if (!value.is(Pickled::Type::kObject)) return std::nullopt;
  const auto rebuilder = [](std::string_view name) {
    const bool ours = name.starts_with("torch.") && LeafName(name).starts_with("_rebuild_");
    return ours ? LeafName(name) : std::string_view();
  };
  TensorCall call{rebuilder(value.Name()), value.Arguments()};
  for (int depth = 0; depth < kNestingMax && !call.function.empty(); ++depth) {
    const Pickled outer = call.arguments;
    if (call.function.starts_with("_rebuild_parameter")) {
      if (outer.size() > 3) call.state = outer[3];
      call.function = rebuilder(outer[0].Name());
      call.arguments = outer[0].Arguments();
    } else if (call.function.starts_with("_rebuild_from_type")) {
      call = {rebuilder(outer[0].Name()), outer[2], LeafName(outer[1].Name()), outer[3]};
    } else {
      // A wrapper without attributes has no state, and names its class itself.
      if (call.is_wrapper() && !call.state) call.function = "_rebuild_empty_subclass";
      return call;
    }
  }
  return std::nullopt;
}

Chunk DenseTensor::Run() const {
  Extent run{0, 1, 1};
  for (size_t dim = shape.size(); dim-- > 0;) {
    const Extent& extent = chunk.extents[dim];
    if (run.size == 1) run.stride = extent.stride;
    if (extent.size > 1 && run.size > 0 && extent.stride != run.size * run.stride) {
      throw BadInput("a part of a flat parameter is not contiguous");
    }
    run.size *= extent.size;
  }
  return {chunk.bytes, chunk.offset_bytes, {run}, chunk.rank};
}

std::variant<DenseTensor, Unreadable> ReadTensor(const TorchFile& file, Pickled value,
                                                 const ReadOptions& options) {
  if (value.is(Pickled::Type::kPersistentId)) {
    if (value[0].Text() != "storage") return Unreadable{"a reference to something not saved"};
    const Storage storage = file.FindStorage(value);
    if (storage.type == nullptr) return Unreadable{fmt::format("a {}", value[1].Name())};
    return ViewStorage(storage.range, *storage.type, 0, {value[4].Int()}, {1});
  }
  const std::optional<TensorCall> call = AsTensorCall(value);
  if (!call) throw BadInput("its pickle has something else where a tensor should be");
  const std::string_view function = call->function;
  if (function.starts_with("_rebuild_tensor")) return ReadStrided(file, *call);
  if (call->is_wrapper() && call->subclass == "NF4Tensor") {
    if (options.dequantize) return DequantizeTorchao(file, *call);
    return Unreadable{"a sharded NF4Tensor, which needs --dequantize"};
  }
  if (call->is_wrapper()) return Unreadable{fmt::format("a nested {}", call->subclass)};
  if (function == "_rebuild_sparse_tensor") return Unreadable{"a sparse tensor"};
  if (function == "_rebuild_qtensor") return Unreadable{"a quantised tensor"};
  if (function == "_rebuild_meta_tensor_no_storage")
    return Unreadable{"a meta tensor, with no data"};
  if (function == "_rebuild_device_tensor_from_cpu_tensor") {
    // XLA and other devices without storages save a copy, which is never such a call itself.
    const std::optional<TensorCall> copy = AsTensorCall(call->arguments[0]);
    if (copy && copy->function.starts_with("_rebuild_tensor")) return ReadStrided(file, *copy);
  }
  return Unreadable{fmt::format("a tensor saved for {}", function)};
}

DenseTensor RequireTensor(const TorchFile& file, Pickled value) {
  auto tensor = ReadTensor(file, value, {});
  if (const auto* unreadable = std::get_if<Unreadable>(&tensor)) {
    throw BadInput(fmt::format("it has {} where a plain tensor should be", unreadable->what));
  }
  return std::get<DenseTensor>(std::move(tensor));
}

}  // namespace shardcheck
