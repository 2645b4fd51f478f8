#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

// Batches of text with tiled images, as torchtune prepares them. L is a text's length, and P the
// tokens of a tile: its patches and CLS. Bad arguments throw std::invalid_argument.

namespace shardcheck {

struct TileMasking {
  int64_t tile_size = 0;
  int64_t patch_size = 0;
  int64_t image_token_id = 0;
};

// One boolean [L, tiles * P] mask for each image, on the CPU. Text attends to an image from its
// token until the next image token; adjacent image tokens end together. Requires one tile count for
// each image token.
std::vector<at::Tensor> CrossAttentionMasks(const std::vector<int64_t>& tokens,
                                            const std::vector<int64_t>& tile_counts,
                                            const TileMasking& masking);

struct TiledImage {
  // [tiles, C, H, W].
  at::Tensor tiles;
  std::array<int64_t, 2> aspect_ratio = {1, 1};
  // Boolean [L, tiles * P].
  at::Tensor mask;
};

struct TiledSample {
  std::vector<int64_t> tokens;
  // One for each token. Unused when padding on the left.
  std::vector<int64_t> labels;
  // At least one.
  std::vector<TiledImage> images;
};

struct TilePadding {
  enum class Side : uint8_t { kRight, kLeft };
  Side side = Side::kRight;
  int64_t padding_idx = 0;
  int64_t ignore_idx = -100;
  // M, if not the batch's largest tile count. No less than that.
  std::optional<int64_t> max_tiles;
  // Widens the mask, and nothing else, to this many images. No less than I.
  std::optional<int64_t> max_images;
};

// B samples, of at most I images of M tiles.
struct TiledBatch {
  // [B, L].
  at::Tensor tokens;
  // [B, L]; undefined when padding on the left.
  at::Tensor labels;
  // [B, I, M, C, H, W], padded with 0.
  at::Tensor images;
  // [B, I, 2], padded with 1.
  at::Tensor aspect_ratio;
  // [B, L, I * M * P]. Entry [b, t, (i * M + k) * P + p] is image i's at [t, k * P + p], and all
  // padding is false. torchtune 0.6.1 scrambles this mask when I is above 1; this does not.
  at::Tensor encoder_mask;
};

// The batch is on the device of the first image.
TiledBatch PadTiledBatch(const std::vector<TiledSample>& samples, const TilePadding& padding = {});

}  // namespace shardcheck
