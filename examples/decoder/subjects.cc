// The decoder as a subject, and three twins that each make one mistake.

#include "examples/decoder/decoder.h"
#include "shardcheck/subject.h"

namespace example {
namespace {

namespace sc = shardcheck;

// Takes one run of the fused tensor, as would be right for any other column-parallel weight.
class QkvCutInRankOrder : public Decoder {
  using Decoder::Decoder;

  void LoadQkv(const at::Tensor& fused) override {
    const int64_t rows = qkv_.size(0);
    qkv_.copy_(fused.narrow(0, std::min(context_.rank * rows, fused.size(0) - rows), rows));
  }
};

class ReadBeforeWait : public Decoder {
  using Decoder::Decoder;

  void LoadNorms(const sc::StateDict& checkpoint) override {
    std::vector<at::Tensor> staged = {StageNorms(checkpoint)};
    const auto work = context_.backend->broadcast(staged, {.rootRank = 0});
    norms_.copy_(staged[0]);
    work->wait();
  }
};

// A rank whose rows are all padding thinks that it has nothing to receive.
class SkipsACollective : public Decoder {
  using Decoder::Decoder;

  void LoadVocabulary(const at::Tensor& table) override {
    if (vocab_.count > 0) Decoder::LoadVocabulary(table);
  }
};

// The parameters are subject.py's, so that its goldens fit.
template <typename Model>
sc::SubjectOf<Model> DecoderSubject() {
  return {.params = {{"vocab", sc::Ints(1, 40)},
                     {"width", sc::Ints(2, 6)},
                     {"kv_heads", sc::Ints(1, 3)},
                     {"group", sc::Ints(1, 4)},
                     {"head_dim", sc::Ints(1, 3)},
                     {"hidden", sc::Ints(1, 12)}},
          .build =
              [](const sc::Params& params, at::ScalarType dtype, const sc::Context& context) {
                return Model({params.Int("vocab"), params.Int("width"), params.Int("kv_heads"),
                              params.Int("group"), params.Int("head_dim"), params.Int("hidden")},
                             dtype, context);
              },
          .state = [](Model& model) { return model.State(); },
          .load = [](Model& model, const sc::StateDict& checkpoint,
                     const sc::Context& /*context*/) { model.Load(checkpoint); }};
}

SHARDCHECK_SUBJECT(decoder, Decoder) { return DecoderSubject<Decoder>(); }

SHARDCHECK_SUBJECT(qkv_cut_in_rank_order, QkvCutInRankOrder) {
  return DecoderSubject<QkvCutInRankOrder>();
}

SHARDCHECK_SUBJECT(read_before_wait, ReadBeforeWait) { return DecoderSubject<ReadBeforeWait>(); }

SHARDCHECK_SUBJECT(skips_a_collective, SkipsACollective) {
  return DecoderSubject<SkipsACollective>();
}

}  // namespace
}  // namespace example
