#include "shardcheck/tiles.h"

#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "harness/libtorch/reference/require.h"
#include "shardcheck/placement.h"

namespace shardcheck {
namespace {

// The largest of each size in a batch, and what all its tiles share.
struct BatchExtent {
  int64_t length = 0;
  int64_t images = 0;
  int64_t tiles = 0;
  int64_t tile_tokens = 0;
  // The tiles of the first image.
  at::Tensor first;
};

void MeasureImage(const TiledImage& image, int64_t length, const std::string& where,
                  BatchExtent& extent) {
  const auto& [tiles, aspect_ratio, mask] = image;
  RequireValues(tiles, (where + ": the tensor of tiles").c_str());
  RequireValues(mask, (where + ": the mask").c_str());
  Require(tiles.dim() == 4 && tiles.size(0) > 0, where,
          ": tiles must be [tiles, C, H, W] with at least one, not ", tiles.sizes());
  Require(mask.scalar_type() == at::kBool && mask.dim() == 2 && mask.size(0) == length &&
              mask.size(1) % tiles.size(0) == 0,
          where, ": the mask must be boolean [", length, ", a multiple of ", tiles.size(0),
          "], not ", mask.scalar_type(), " ", mask.sizes());
  const int64_t tile_tokens = mask.size(1) / tiles.size(0);
  if (!extent.first.defined()) {
    extent.first = tiles;
    extent.tile_tokens = tile_tokens;
  }
  Require(tiles.sizes().slice(1) == extent.first.sizes().slice(1) &&
              tiles.scalar_type() == extent.first.scalar_type(),
          where, ": a tile is ", tiles.scalar_type(), " ", tiles.sizes().slice(1),
          ", but in the first image it is ", extent.first.scalar_type(), " ",
          extent.first.sizes().slice(1));
  Require(tile_tokens == extent.tile_tokens, where, ": the mask has ", tile_tokens,
          " tokens for each tile, but the first image's has ", extent.tile_tokens);
  extent.tiles = std::max(extent.tiles, tiles.size(0));
}

BatchExtent MeasureBatch(const std::vector<TiledSample>& samples, const TilePadding& padding) {
  Require(!samples.empty(), "the batch has no samples");
  BatchExtent extent;
  for (size_t index = 0; index < samples.size(); ++index) {
    const auto& [tokens, labels, images] = samples[index];
    Require(!images.empty(), "sample ", index, " has no images");
    Require(padding.side == TilePadding::Side::kLeft || labels.size() == tokens.size(), "sample ",
            index, " has ", tokens.size(), " tokens, but ", labels.size(), " labels");
    extent.length = std::max(extent.length, std::ssize(tokens));
    extent.images = std::max(extent.images, std::ssize(images));
    for (size_t image = 0; image < images.size(); ++image) {
      MeasureImage(images[image], std::ssize(tokens), c10::str("sample ", index, ", image ", image),
                   extent);
    }
  }
  return extent;
}

}  // namespace

std::vector<at::Tensor> CrossAttentionMasks(const std::vector<int64_t>& tokens,
                                            const std::vector<int64_t>& tile_counts,
                                            const TileMasking& masking) {
  Require(masking.patch_size > 0 && masking.tile_size >= masking.patch_size, "a tile of size ",
          masking.tile_size, " holds no patch of size ", masking.patch_size);
  const int64_t image_tokens = std::count(tokens.begin(), tokens.end(), masking.image_token_id);
  Require(image_tokens == std::ssize(tile_counts), "the text has ", image_tokens,
          " image tokens, but there are ", tile_counts.size(), " images");
  const int64_t side = masking.tile_size / masking.patch_size;
  const int64_t length = std::ssize(tokens);
  const auto is_image = [&](int64_t at) { return tokens[at] == masking.image_token_id; };

  std::vector<at::Tensor> masks;
  for (int64_t start = 0; start < length; ++start) {
    if (!is_image(start)) continue;
    int64_t end = start;
    while (end < length && is_image(end)) ++end;
    while (end < length && !is_image(end)) ++end;
    const int64_t tiles = tile_counts[masks.size()];
    Require(tiles > 0, "image ", masks.size(), " has ", tiles, " tiles");
    masks.push_back(at::zeros({length, tiles * (side * side + 1)}, at::kBool));
    masks.back().slice(0, start, end).fill_(true);
  }
  return masks;
}

TiledBatch PadTiledBatch(const std::vector<TiledSample>& samples, const TilePadding& padding) {
  const BatchExtent extent = MeasureBatch(samples, padding);
  const int64_t tiles = padding.max_tiles.value_or(extent.tiles);
  const int64_t masked_images = padding.max_images.value_or(extent.images);
  Require(tiles >= extent.tiles, "max_tiles is ", tiles, ", but an image has ", extent.tiles);
  Require(masked_images >= extent.images, "max_images is ", masked_images, ", but a sample has ",
          extent.images);

  const int64_t count = std::ssize(samples);
  const bool on_right = padding.side == TilePadding::Side::kRight;
  const at::TensorOptions options = extent.first.options();
  const at::TensorOptions integers = options.dtype(at::kLong);
  Shape images_shape = extent.first.sizes().vec();
  images_shape[0] = tiles;
  images_shape.insert(images_shape.begin(), {count, extent.images});
  const int64_t image_columns = tiles * extent.tile_tokens;
  TiledBatch batch = {
      at::full({count, extent.length}, padding.padding_idx, integers),
      on_right ? at::full({count, extent.length}, padding.ignore_idx, integers) : at::Tensor(),
      at::zeros(images_shape, options), at::ones({count, extent.images, 2}, integers),
      at::zeros({count, extent.length, masked_images * image_columns}, options.dtype(at::kBool))};

  for (int64_t row = 0; row < count; ++row) {
    const auto& [tokens, labels, images] = samples[row];
    const int64_t length = std::ssize(tokens);
    const int64_t start = on_right ? 0 : extent.length - length;
    batch.tokens[row].narrow(0, start, length).copy_(at::tensor(tokens));
    if (on_right) batch.labels[row].narrow(0, 0, length).copy_(at::tensor(labels));
    const at::Tensor text_rows = batch.encoder_mask[row].narrow(0, start, length);
    for (int64_t index = 0; index < std::ssize(images); ++index) {
      const TiledImage& image = images[index];
      batch.images[row][index].narrow(0, 0, image.tiles.size(0)).copy_(image.tiles.detach());
      batch.aspect_ratio[row][index].copy_(at::tensor(at::IntArrayRef(image.aspect_ratio)));
      text_rows.narrow(1, index * image_columns, image.mask.size(1)).copy_(image.mask);
    }
  }
  return batch;
}

}  // namespace shardcheck
