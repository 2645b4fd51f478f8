#include "shardcheck/tiles.h"

#include "harness/libtorch/reference/test_support.h"

namespace shardcheck {
namespace {

using MaskMaker =
    std::function<std::vector<at::Tensor>(const Shape&, const Shape&, const TileMasking&)>;
using BatchPadder = std::function<TiledBatch(const std::vector<TiledSample>&, const TilePadding&)>;

std::vector<TiledSample> GoldenSamples(const GoldenCase& golden, c10::Device device = c10::kCPU) {
  std::vector<TiledSample> samples;
  for (const nlohmann::json& fields : golden.facts.at("samples")) {
    const StateDict tensors = Under(golden.tensors, "sample" + std::to_string(samples.size()));
    TiledSample sample = {fields.at("tokens").get<Shape>(), fields.at("labels").get<Shape>()};
    for (const nlohmann::json& ratio : fields.at("aspect_ratios")) {
      const std::string index = std::to_string(sample.images.size());
      sample.images.push_back({tensors.at("tiles" + index).to(device),
                               {ratio.at(0).get<int64_t>(), ratio.at(1).get<int64_t>()},
                               tensors.at("mask" + index)});
    }
    samples.push_back(sample);
  }
  return samples;
}

TilePadding GoldenPadding(const GoldenCase& golden) {
  const nlohmann::json& fields = golden.facts.at("padding");
  TilePadding padding;
  if (fields.contains("pad_direction")) padding.side = TilePadding::Side::kLeft;
  if (fields.contains("padding_idx")) padding.padding_idx = fields["padding_idx"];
  if (fields.contains("ignore_idx")) padding.ignore_idx = fields["ignore_idx"];
  if (fields.contains("pad_max_tiles")) padding.max_tiles = fields["pad_max_tiles"];
  if (fields.contains("pad_max_images")) padding.max_images = fields["pad_max_images"];
  return padding;
}

StateDict BatchState(const TiledBatch& batch) {
  StateDict state = {{"tokens", batch.tokens},
                     {"images", batch.images},
                     {"aspect_ratio", batch.aspect_ratio},
                     {"encoder_mask", batch.encoder_mask}};
  if (batch.labels.defined()) state["labels"] = batch.labels;
  return state;
}

// torchtune reads masks stacked as [B, I, L, M * P] as if they were [B, L, I * M * P]. This makes
// the exchange of axes that it leaves out, which for one image changes nothing.
StateDict UnscrambledBatch(const GoldenCase& golden) {
  StateDict batch = Under(golden.tensors, "batch");
  const int64_t tile_tokens =
      golden.Tensor("sample0/mask0").size(1) / golden.Tensor("sample0/tiles0").size(0);
  const int64_t images = batch.at("images").size(1);
  const int64_t columns = batch.at("images").size(2) * tile_tokens;
  at::Tensor& mask = batch.at("encoder_mask");
  const at::Tensor stacked =
      mask.slice(2, 0, images * columns).reshape({mask.size(0), images, mask.size(1), columns});
  mask = mask.clone();
  mask.slice(2, 0, images * columns).copy_(stacked.transpose(1, 2).flatten(2));
  return batch;
}

std::vector<std::string> MaskDisagreements(const MaskMaker& make_masks) {
  Disagreements disagreements;
  for (const GoldenCase& golden : GoldenCases("tiles")) {
    const nlohmann::json& fields = golden.facts.at("masking");
    const TileMasking masking = {fields.at("tile_size"), fields.at("patch_size"),
                                 fields.at("image_token_id")};
    for (const TiledSample& sample : GoldenSamples(golden)) {
      Shape tile_counts;
      for (const TiledImage& image : sample.images) tile_counts.push_back(image.tiles.size(0));
      const std::vector<at::Tensor> masks = make_masks(sample.tokens, tile_counts, masking);
      EXPECT_EQ(masks.size(), sample.images.size());
      for (size_t i = 0; i < masks.size(); ++i) {
        disagreements.Compare(golden, sample.images.at(i).mask, masks[i]);
      }
    }
  }
  return disagreements.found();
}

std::vector<std::string> BatchDisagreements(const BatchPadder& pad,
                                            c10::Device device = c10::kCPU) {
  Disagreements disagreements;
  for (const GoldenCase& golden : GoldenCases("tiles")) {
    const TiledBatch batch = pad(GoldenSamples(golden, device), GoldenPadding(golden));
    EXPECT_EQ(batch.encoder_mask.device().type(), device.type());
    disagreements.Compare(golden, UnscrambledBatch(golden), BatchState(batch));
  }
  return disagreements.found();
}

TEST(CrossAttentionMasks, AgreeWithTorchtune) {
  EXPECT_THAT(MaskDisagreements(CrossAttentionMasks), IsEmpty());
}

TEST(CrossAttentionMasks, GoldensCatchAttentionThatRunsPastTheNextImage) {
  const auto endless = [](const Shape& tokens, const Shape& counts, const TileMasking& masking) {
    std::vector<at::Tensor> masks = CrossAttentionMasks(tokens, counts, masking);
    for (at::Tensor& mask : masks) mask = mask.cumsum(0) > 0;
    return masks;
  };
  EXPECT_THAT(MaskDisagreements(endless), AllOf(Contains(StartsWith("several-images")),
                                                Not(Contains(StartsWith("one-image")))));
}

TEST(CrossAttentionMasks, RefuseCountsThatDoNotMatch) {
  EXPECT_THAT(CrossAttentionMasks({1, 2}, {}, {4, 2, 9}), IsEmpty());
  EXPECT_REFUSED(CrossAttentionMasks({9, 1, 9}, {1}, {4, 2, 9}), "2 image tokens, but there are 1");
  EXPECT_REFUSED(CrossAttentionMasks({9}, {0}, {4, 2, 9}), "image 0 has 0 tiles");
  EXPECT_REFUSED(CrossAttentionMasks({9}, {1}, {4, 0, 9}), "no patch of size 0");
}

TEST(PadOnTheDevice, AgreesWithTorchtuneOnceItsMaskIsUnscrambled) {
  OnRanks(1, [](const Context& context) {
    EXPECT_THAT(BatchDisagreements(PadTiledBatch, context.device), IsEmpty());
  });
}

TEST(PadTiledBatch, TorchtunesMaskIsRightForOneImageOnly) {
  for (const GoldenCase& golden : GoldenCases("tiles")) {
    const TiledBatch batch = PadTiledBatch(GoldenSamples(golden), GoldenPadding(golden));
    EXPECT_EQ(batch.encoder_mask.equal(golden.Tensor("batch/encoder_mask")),
              batch.images.size(1) == 1)
        << golden.name;
  }
}

TEST(PadTiledBatch, GoldensCatchPaddingTilesThatAreAttended) {
  const auto pad_first = [](std::vector<TiledSample> samples, const TilePadding& padding) {
    const at::Tensor padded = PadTiledBatch(samples, padding).images[0][0];
    TiledImage& image = samples[0].images[0];
    const int64_t columns = image.mask.size(1) / image.tiles.size(0) * padded.size(0);
    image = {padded, image.aspect_ratio, image.mask.slice(1, 0, 1).repeat({1, columns})};
    return PadTiledBatch(samples, padding);
  };
  EXPECT_THAT(BatchDisagreements(pad_first),
              Contains(StartsWith("one-image-right has a 'encoder_mask' that differs")));
}

TEST(PadTiledBatch, KeepsEachImagesMaskAndAttendsNoPaddingHoweverMuchThereIs) {
  constexpr int64_t kTileTokens = 5;
  const Shape tokens = {9, 1, 9, 9, 2};
  const auto masks = CrossAttentionMasks(tokens, {2, 1, 3}, {4, 2, 9});
  TiledSample sample = {tokens, tokens};
  for (const at::Tensor& mask : masks) {
    sample.images.push_back({Counting({mask.size(1) / kTileTokens, 1, 1, 1}), {1, 1}, mask});
  }
  const TiledSample longer = {
      Shape(7), Shape(7), {{Counting({1, 1, 1, 1}), {1, 1}, Counting({7, kTileTokens}) > 0}}};
  for (int64_t tiles = 3; tiles < 7; ++tiles) {
    const at::Tensor mask =
        PadTiledBatch({sample, longer}, {.max_tiles = tiles, .max_images = 4}).encoder_mask[0];
    for (int64_t i = 0; i < 3; ++i) {
      const at::Tensor own =
          mask.slice(0, 0, 5).narrow(1, i * tiles * kTileTokens, masks[i].size(1));
      EXPECT_THAT(own, TensorEq(masks[i]));
      own.fill_(false);
    }
    EXPECT_FALSE(mask.any().item<bool>());
  }
}

TEST(PadTiledBatch, RefusesSamplesThatMakeNoBatch) {
  const TiledImage image = {Counting({2, 1, 1, 1}), {1, 2}, Counting({1, 4}) > 0};
  const auto pad_with = [&](const TiledImage& other, const TilePadding& padding = {}) {
    PadTiledBatch({{{9}, {9}, {image, other}}}, padding);
  };
  EXPECT_REFUSED(PadTiledBatch({}), "no samples");
  EXPECT_REFUSED(PadTiledBatch({{{9}, {9}, {}}}), "sample 0 has no images");
  EXPECT_REFUSED(PadTiledBatch({{{9}, {}, {image}}}), "1 tokens, but 0 labels");
  EXPECT_REFUSED(pad_with(image, {.max_tiles = 1}), "max_tiles is 1, but an image has 2");
  EXPECT_REFUSED(pad_with(image, {.max_images = 1}), "max_images is 1, but a sample has 2");
  EXPECT_REFUSED(pad_with({image.tiles[0], {}, image.mask}), "image 1: tiles must be");
  EXPECT_REFUSED(pad_with({Counting({2, 3, 1, 1}), {}, image.mask}), "a tile is Float [3, 1, 1]");
  EXPECT_REFUSED(pad_with({image.tiles, {}, image.mask.t()}), "must be boolean [1, a multiple");
  EXPECT_REFUSED(pad_with({image.tiles, {}, Counting({1, 6}) > 0}), "3 tokens for each tile");
}

}  // namespace
}  // namespace shardcheck
