#include "harness/libtorch/reference/convert.h"

#include "harness/checkpoint/formats/safetensors.h"
#include "harness/libtorch/reference/test_support.h"

namespace shardcheck {
namespace {

TEST(Convert, TorchAndTheDriverReadEveryDTypeAlike) {
  for (const DTypeInfo& info : AllDTypes()) {
    SCOPED_TRACE(info.name);
    const at::Tensor tensor = (Counting({2, 3}) - 1).to(ToTorch(info.dtype));
    const Tensor converted = FromTorch(tensor);
    EXPECT_EQ(converted.dtype(), info.dtype);
    EXPECT_EQ(converted.At(5), Number(info.dtype == DType::kBool ? 1 : 5));
    EXPECT_TRUE(ToTorch(converted).to(at::kComplexDouble).equal(tensor.to(at::kComplexDouble)));
  }
}

TEST(Convert, ViewsGiveTheirValuesAndNotTheirStorage) {
  EXPECT_EQ(FromTorch(Counting({2, 3}).t()).At(1), Number(4));
  const at::Tensor imaginary = Counting({1}) * c10::complex<double>(0, 1);
  EXPECT_EQ(FromTorch(imaginary.conj()).At(0), Number(0, -1));
}

TEST(Convert, RefusesTensorsWithoutDenseValues) {
  EXPECT_REFUSED(FromTorch(at::Tensor()), "undefined");
  EXPECT_REFUSED(FromTorch(Counting({2}).to(at::kMeta)), "meta device");
  EXPECT_REFUSED(FromTorch(Counting({2}).to_sparse()), "not dense");
  EXPECT_REFUSED(FromTorch(at::kQInt8), "QInt8");
}

TEST(ReadSafetensors, ReadsScalarsAndEmptyTensorsToo) {
  const StateDict state = {{"a", Counting({2, 3})}, {"b", Counting({})}, {"c", Counting({0, 2})}};
  State stored;
  for (const auto& [key, tensor] : state) stored.push_back({key, FromTorch(tensor)});
  const ScratchFolder scratch;
  WriteFile(scratch.path() / "state", EncodeSafetensors(stored));
  EXPECT_THAT(ReadSafetensors(scratch.path() / "state"), StateEq(state));
}

TEST(ReadSafetensors, NamesAFileThatIsMissingOrIsSomethingElse) {
  const ScratchFolder scratch;
  const fs::path path = scratch.path() / "state";
  const auto read = [&] { ReadSafetensors(path); };
  EXPECT_THAT(Refusal<std::runtime_error>(read), HasSubstr("cannot read " + path.string()));
  WriteFile(path, "some other kind of file");
  EXPECT_THAT(Refusal<std::runtime_error>(read), StartsWith(path.string() + " is not a usable"));
}

}  // namespace
}  // namespace shardcheck
