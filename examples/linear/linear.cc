// The smallest useful subject: a linear layer with its rows split over the ranks.

#include <ATen/ops/empty.h>
#include <shardcheck/subject.h>

namespace {

namespace sc = shardcheck;

struct Linear {
  int64_t rows;
  // This rank's rows.
  int64_t first;
  at::Tensor weight;
  // Every rank has all of it.
  at::Tensor bias;
};

Linear Build(const sc::Params& params, at::ScalarType dtype, const sc::Context& context) {
  const int64_t rows = params.Int("rows");
  const int64_t first = rows * context.rank / context.world;
  const int64_t end = rows * (context.rank + 1) / context.world;
  const auto options = at::TensorOptions(dtype).device(context.device);
  return {rows, first, at::empty({end - first, params.Int("columns")}, options),
          at::empty({rows}, options)};
}

sc::LocalStateDict State(Linear& model) {
  const sc::Segments own_rows = {0, {{model.first, model.weight.size(0)}}};
  return {{"weight", {model.weight, {model.rows, model.weight.size(1)}, own_rows}},
          {"bias", {model.bias, {model.rows}, sc::Whole{}}}};
}

void Load(Linear& model, const sc::StateDict& checkpoint, const sc::Context& context) {
  model.weight.copy_(checkpoint.at("weight").narrow(0, model.first, model.weight.size(0)));
  if (context.rank == 0) model.bias.copy_(checkpoint.at("bias"));
  std::vector<at::Tensor> tensors = {model.bias};
  context.backend->broadcast(tensors, {.rootRank = 0})->wait();
}

}  // namespace

SHARDCHECK_SUBJECT(linear, Linear) {
  return {.params = {{"rows", sc::Ints(1, 16)}, {"columns", sc::Ints(1, 8)}},
          .build = Build,
          .state = State,
          .load = Load};
}
