#include "examples/decoder/decoder.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace example {
namespace {

using shardcheck::Segment;
using shardcheck::Segments;

// Kernels want each rank's share of the vocabulary to be a multiple of some number of rows.
constexpr int64_t kVocabMultiple = 4;
constexpr double kEpsilon = 1e-5;
constexpr std::array kNormKeys = {"attention_norm.weight", "mlp_norm.weight", "final_norm.weight"};

Segment ShareOf(int64_t length, const shardcheck::Context& context) {
  const auto start = [&](int rank) { return (length * rank + context.world - 1) / context.world; };
  return {start(context.rank), start(context.rank + 1) - start(context.rank)};
}

at::Tensor Cut(const at::Tensor& tensor, int64_t dim, const Segment& segment, int64_t unit = 1) {
  return tensor.narrow(dim, segment.start * unit, segment.count * unit);
}

}  // namespace

Decoder::Decoder(const DecoderSizes& sizes, at::ScalarType dtype, shardcheck::Context context)
    : sizes_(sizes),
      context_(std::move(context)),
      heads_(ShareOf(sizes.kv_heads * sizes.group, context_)),
      hidden_(ShareOf(sizes.hidden, context_)) {
  if (heads_.count > 0) {
    kv_heads_.start = heads_.start / sizes.group;
    kv_heads_.count = (heads_.start + heads_.count - 1) / sizes.group + 1 - kv_heads_.start;
  }
  const int64_t stride = kVocabMultiple * context_.world;
  const int64_t rows = (sizes.vocab + stride - 1) / stride * kVocabMultiple;
  vocab_.start = std::min(sizes.vocab, context_.rank * rows);
  vocab_.count = std::min(rows, sizes.vocab - vocab_.start);

  const auto options = at::TensorOptions(dtype).device(context_.device);
  embedding_ = at::empty({rows, sizes.width}, options);
  norms_ = at::empty({std::ssize(kNormKeys), sizes.width}, options);
  qkv_ = at::empty({(heads_.count + 2 * kv_heads_.count) * sizes.head_dim, sizes.width}, options);
  out_ = at::empty({sizes.width, heads_.count * sizes.head_dim}, options);
  gate_up_ = at::empty({2 * hidden_.count, sizes.width}, options);
  down_ = at::empty({sizes.width, hidden_.count}, options);
}

void Decoder::Load(const shardcheck::StateDict& checkpoint) {
  LoadQkv(checkpoint.at("qkv.weight"));
  out_.copy_(Cut(checkpoint.at("out.weight"), 1, heads_, sizes_.head_dim));
  const std::vector<at::Tensor> halves = checkpoint.at("gate_up.weight").chunk(2);
  gate_up_.copy_(at::cat({Cut(halves[0], 0, hidden_), Cut(halves[1], 0, hidden_)}));
  down_.copy_(Cut(checkpoint.at("down.weight"), 1, hidden_));
  LoadNorms(checkpoint);
  LoadVocabulary(checkpoint.at("embedding.weight"));
}

void Decoder::LoadQkv(const at::Tensor& fused) {
  const int64_t unit = sizes_.head_dim;
  const int64_t kv_rows = sizes_.kv_heads * unit;
  const auto parts = fused.split_with_sizes({kv_rows * sizes_.group, kv_rows, kv_rows});
  qkv_.copy_(at::cat({Cut(parts[0], 0, heads_, unit), Cut(parts[1], 0, kv_heads_, unit),
                      Cut(parts[2], 0, kv_heads_, unit)}));
}

at::Tensor Decoder::StageNorms(const shardcheck::StateDict& checkpoint) const {
  at::Tensor staged = at::zeros_like(norms_);
  for (int64_t i = 0; context_.rank == 0 && i < std::ssize(kNormKeys); ++i) {
    staged[i].copy_(checkpoint.at(kNormKeys[i]));
  }
  return staged;
}

void Decoder::LoadNorms(const shardcheck::StateDict& checkpoint) {
  std::vector<at::Tensor> staged = {StageNorms(checkpoint)};
  context_.backend->broadcast(staged, {.rootRank = 0})->wait();
  norms_.copy_(staged[0]);
}

// The table is the largest tensor, so only rank 0 reads it.
void Decoder::LoadVocabulary(const at::Tensor& table) {
  std::vector<std::vector<at::Tensor>> shares;
  if (context_.rank == 0) {
    const at::Tensor padded =
        at::zeros({embedding_.size(0) * context_.world, sizes_.width}, embedding_.options());
    padded.narrow(0, 0, sizes_.vocab).copy_(table);
    shares.push_back(padded.chunk(context_.world));
  }
  std::vector<at::Tensor> own = {embedding_};
  context_.backend->scatter(own, shares, {.rootRank = 0})->wait();
}

shardcheck::LocalStateDict Decoder::State() const {
  const auto [vocab, width, kv_heads, group, unit, hidden] = sizes_;
  const int64_t heads = kv_heads * group;
  const Segment queries = {heads_.start * unit, heads_.count * unit};
  Segments qkv = {0, {queries}};
  // Ranks share KV heads one by one, so each head is a segment.
  for (const int64_t first : {heads, heads + kv_heads}) {
    for (int64_t i = 0; i < kv_heads_.count; ++i) {
      qkv.segments.push_back({(first + kv_heads_.start + i) * unit, unit});
    }
  }
  const Segments gate_up = {0, {hidden_, {hidden + hidden_.start, hidden_.count}}};
  const shardcheck::LocalTensor table = {
      embedding_.narrow(0, 0, vocab_.count), {vocab, width}, Segments{0, {vocab_}}};
  shardcheck::LocalStateDict state = {
      {"embedding.weight", table},
      {"head.weight", table},
      {"qkv.weight", {qkv_, {(heads + 2 * kv_heads) * unit, width}, qkv}},
      {"out.weight", {out_, {width, heads * unit}, Segments{1, {queries}}}},
      {"gate_up.weight", {gate_up_, {2 * hidden, width}, gate_up}},
      {"down.weight", {down_, {width, hidden}, Segments{1, {hidden_}}}}};
  for (int64_t i = 0; i < std::ssize(kNormKeys); ++i) {
    state[kNormKeys[i]] = {norms_[i], {width}, shardcheck::Whole{}};
  }
  return state;
}

at::Tensor Decoder::Forward(const at::Tensor& tokens) const {
  at::Tensor x = SumOverRanks(Embed(tokens.to(context_.device)));
  x = x + SumOverRanks(Attend(Normalize(x, 0)));
  const at::Tensor both = Normalize(x, 1).matmul(gate_up_.t());
  const at::Tensor gated =
      at::silu(both.narrow(1, 0, hidden_.count)) * both.narrow(1, hidden_.count, hidden_.count);
  x = x + SumOverRanks(gated.matmul(down_.t()));

  std::vector<at::Tensor> own = {Normalize(x, 2).matmul(embedding_.t())};
  std::vector<std::vector<at::Tensor>> logits(1);
  for (int rank = 0; rank < context_.world; ++rank) logits[0].push_back(at::empty_like(own[0]));
  context_.backend->allgather(logits, own)->wait();
  return at::cat(logits[0], 1).narrow(1, 0, sizes_.vocab);
}

// Zeros for the tokens that other ranks have.
at::Tensor Decoder::Embed(const at::Tensor& tokens) const {
  const at::Tensor rows = tokens - vocab_.start;
  const at::Tensor foreign = (rows < 0) | (rows >= vocab_.count);
  return embedding_.index_select(0, rows.masked_fill(foreign, 0))
      .masked_fill(foreign.unsqueeze(1), 0);
}

at::Tensor Decoder::Attend(const at::Tensor& x) const {
  const int64_t length = x.size(0);
  const int64_t unit = sizes_.head_dim;
  const std::vector<at::Tensor> qkv =
      x.matmul(qkv_.t())
          .view({length, heads_.count + 2 * kv_heads_.count, unit})
          .transpose(0, 1)
          .split_with_sizes({heads_.count, kv_heads_.count, kv_heads_.count});
  const at::Tensor kv_of_head =
      at::arange(heads_.start, heads_.start + heads_.count, x.options().dtype(at::kLong))
          .floor_divide(sizes_.group) -
      kv_heads_.start;
  const at::Tensor future = at::ones({length, length}, x.options().dtype(at::kBool)).triu(1);
  const at::Tensor scores =
      qkv[0].matmul(qkv[1].index_select(0, kv_of_head).transpose(1, 2)) / std::sqrt(unit);
  const at::Tensor attended =
      scores.masked_fill(future, -INFINITY).softmax(2).matmul(qkv[2].index_select(0, kv_of_head));
  return attended.transpose(0, 1).reshape({length, heads_.count * unit}).matmul(out_.t());
}

at::Tensor Decoder::Normalize(const at::Tensor& x, int64_t norm) const {
  return x * (x.square().mean(1, /*keepdim=*/true) + kEpsilon).rsqrt() * norms_[norm];
}

at::Tensor Decoder::SumOverRanks(const at::Tensor& term) const {
  std::vector<at::Tensor> tensors = {term.contiguous()};
  context_.backend->allreduce(tensors)->wait();
  return tensors[0];
}

}  // namespace example
