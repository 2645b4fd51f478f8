#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "shardcheck/context.h"
#include "shardcheck/state.h"

namespace example {

struct DecoderSizes {
  int64_t vocab;
  int64_t width;
  int64_t kv_heads;
  // The query heads that share one KV head.
  int64_t group;
  int64_t head_dim;
  int64_t hidden;
};

// One rank's share of model.py's Decoder under tensor parallelism, at any world size.
//
// Query heads and hidden units are split as evenly as they go, which may leave a rank none. A rank
// has the KV heads that its query heads use, so with fewer KV heads than ranks several have the
// same one. The vocabulary is padded until every rank has the same number of rows.
//
// The virtual functions are the places where subjects.cc plants faults.
class Decoder {
 public:
  Decoder(const DecoderSizes& sizes, at::ScalarType dtype, shardcheck::Context context);
  virtual ~Decoder() = default;

  // Every rank calls these two together.
  void Load(const shardcheck::StateDict& checkpoint);
  // Takes int64 tokens, and gives every rank the logits: [tokens, vocab].
  at::Tensor Forward(const at::Tensor& tokens) const;

  // Views of the weights, without the padding.
  shardcheck::LocalStateDict State() const;

 protected:
  virtual void LoadQkv(const at::Tensor& fused);
  virtual void LoadNorms(const shardcheck::StateDict& checkpoint);
  virtual void LoadVocabulary(const at::Tensor& table);

  // The three norms as rows of one tensor on rank 0, and zeros on the others.
  at::Tensor StageNorms(const shardcheck::StateDict& checkpoint) const;

  DecoderSizes sizes_;
  shardcheck::Context context_;
  // This rank's part of each axis. The vocabulary's leaves out the padding.
  shardcheck::Segment heads_;
  shardcheck::Segment kv_heads_;
  shardcheck::Segment hidden_;
  shardcheck::Segment vocab_;

  // Also the head.
  at::Tensor embedding_;
  at::Tensor norms_;
  // This rank's query heads, then its key heads, then its value heads.
  at::Tensor qkv_;
  at::Tensor out_;
  at::Tensor gate_up_;
  at::Tensor down_;

 private:
  at::Tensor Embed(const at::Tensor& tokens) const;
  at::Tensor Attend(const at::Tensor& x) const;
  at::Tensor Normalize(const at::Tensor& x, int64_t norm) const;
  at::Tensor SumOverRanks(const at::Tensor& term) const;
};

}  // namespace example
