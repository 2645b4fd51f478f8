#include "harness/checkpoint/formats/safetensors.h"

#include "harness/core/base/json.h"
#include "harness/core/tensor/values.h"
#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

// Decodes a file made by hand. Its header must be shorter than 256 bytes.
State DecodeByHand(const std::string& header, const std::string& data) {
  const std::string bytes = static_cast<char>(header.size()) + std::string(7, '\0') + header + data;
  return Decoding("hand.safetensors", "checkpoint", [&] { return DecodeSafetensors(bytes); });
}

std::string HeaderOfW(const char* dtype, const char* shape, const char* offsets) {
  return fmt::format(R"({{"w":{{"dtype":"{}","shape":{},"data_offsets":{}}}}})", dtype, shape,
                     offsets);
}

TEST(Safetensors, EveryDTypeRoundTripsInOrder) {
  State state;
  for (const DTypeInfo& info : AllDTypes()) {
    for (const Shape& shape : {Shape{3, 1}, Shape{}, Shape{0, 2}}) {
      state.push_back(
          {std::string(info.name) + Describe(shape), GenerateValues(1, "w", info.dtype, shape)});
    }
  }
  const State decoded = DecodeSafetensors(EncodeSafetensors(state));
  ASSERT_EQ(decoded.size(), state.size());
  for (size_t i = 0; i < state.size(); ++i) {
    EXPECT_TRUE(decoded[i].key == state[i].key && decoded[i].tensor == state[i].tensor)
        << state[i].key;
  }
}

TEST(Safetensors, AWideTensorAfterANarrowOneIsAligned) {
  const std::string bytes = EncodeSafetensors(
      {{"narrow", Tensor(DType::kUInt8, {1})}, {"wide", Tensor(DType::kInt64, {}, "12345678")}});
  EXPECT_EQ(bytes.find("12345678") % 8, 0U);
}

TEST(Safetensors, ReadsLittleEndianDataAndSkipsMetadata) {
  const State state = DecodeByHand(
      R"({"__metadata__":{},"w":{"dtype":"I16","shape":[],"data_offsets":[0,2]}})", "\xFE\xFF");
  ASSERT_EQ(state.size(), 1U);
  EXPECT_EQ(state[0].tensor.At(0).real(), -2);
}

TEST(Safetensors, RefusesAShortFile) { EXPECT_REFUSED("3 bytes", DecodeSafetensors("abc")); }

TEST(Safetensors, RefusesAHeaderLongerThanTheFile) {
  EXPECT_REFUSED("header claims", DecodeSafetensors(std::string(16, '\xFF')));
}

TEST(Safetensors, RefusesAHeaderThatIsNoObject) {
  EXPECT_REFUSED("hand.safetensors", DecodeByHand("{", ""));
  EXPECT_REFUSED("not a JSON object", DecodeByHand("[]", ""));
}

TEST(Safetensors, RefusesDeepNesting) {
  EXPECT_REFUSED("deep", DecodeByHand("{\"w\":" + std::string(200, '['), ""));
}

TEST(Safetensors, RefusesAMissingField) {
  EXPECT_REFUSED("dtype", DecodeByHand(R"({"w":{}})", ""));
}

TEST(Safetensors, RefusesAnUnknownDType) {
  EXPECT_REFUSED("'Q4'", DecodeByHand(HeaderOfW("Q4", "[1]", "[0,1]"), "a"));
}

TEST(Safetensors, RefusesOffsetsOutsideTheData) {
  for (const char* offsets : {"[0,2]", "[1,0]", "[-1,1]"}) {
    EXPECT_REFUSED("'w'", DecodeByHand(HeaderOfW("U8", "[2]", offsets), "a")) << offsets;
  }
}

TEST(Safetensors, RefusesAShapeThatIsWrongNegativeOrOverflows) {
  for (const char* shape : {"[2]", "[-1,0]", "[4294967296,4294967296]"}) {
    EXPECT_REFUSED("'w'", DecodeByHand(HeaderOfW("U8", shape, "[0,0]"), "")) << shape;
  }
}

TEST(Safetensors, RefusesFractions) {
  EXPECT_REFUSED("whole number", DecodeByHand(HeaderOfW("U8", "[1.5]", "[0,1]"), "a"));
  EXPECT_REFUSED("whole number", DecodeByHand(HeaderOfW("U8", "[1]", "[0.5,1.5]"), "a"));
}

TEST(Safetensors, RefusesAKeyGivenTwice) {
  const std::string header = HeaderOfW("U8", "[0]", "[0,0]");
  EXPECT_REFUSED("twice", DecodeByHand(header.substr(0, header.size() - 1) + "," + &header[1], ""));
}

TEST(Safetensors, RefusesBytesThatNoTensorOwns) {
  EXPECT_REFUSED("byte 0", DecodeByHand(HeaderOfW("U8", "[1]", "[1,2]"), "ab"));
  EXPECT_REFUSED("byte 1", DecodeByHand(HeaderOfW("U8", "[1]", "[0,1]"), "ab"));
}

TEST(Safetensors, RefusesOverlappingTensors) {
  Json header = ParseJson(HeaderOfW("U8", "[1]", "[0,1]"));
  header["v"] = Json(header["w"]);
  EXPECT_REFUSED("overlap", DecodeByHand(Dump(header), "a"));
}

}  // namespace
}  // namespace shardcheck
