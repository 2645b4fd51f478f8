#include <ATen/ops/empty_like.h>

#include <algorithm>
#include <cstring>

#include "harness/libtorch/reference/convert.h"
#include "harness/libtorch/reference/require.h"
#include "shardcheck/sharding.h"

// Ranks exchange their layouts with their values, and then each reassembles alone. So the
// collectives match whatever the ranks hold, and a disagreement is an error on all of them and not
// a hang.

namespace shardcheck {
namespace {

// Requires the same length on every rank.
std::vector<std::string> AllGatherEqual(const Context& context, const std::string& bytes) {
  std::vector<at::Tensor> inputs = {
      ToTorch(Tensor(DType::kUInt8, {std::ssize(bytes)}, bytes)).to(context.device)};
  std::vector<std::vector<at::Tensor>> outputs(1);
  for (int rank = 0; rank < context.world; ++rank) outputs[0].push_back(at::empty_like(inputs[0]));
  context.backend->allgather(outputs, inputs)->wait();
  std::vector<std::string> gathered;
  for (const at::Tensor& output : outputs[0]) gathered.push_back(FromTorch(output).bytes());
  return gathered;
}

std::vector<std::string> AllGatherBytes(const Context& context, std::string bytes) {
  Require(context.backend.defined(), "the context has no backend to gather through");
  const int64_t own = std::ssize(bytes);
  std::vector<int64_t> lengths;
  for (const std::string& word :
       AllGatherEqual(context, {reinterpret_cast<const char*>(&own), sizeof(own)})) {
    std::memcpy(&lengths.emplace_back(), word.data(), sizeof(own));
  }
  bytes.resize(*std::max_element(lengths.begin(), lengths.end()));
  std::vector<std::string> gathered = AllGatherEqual(context, bytes);
  for (int rank = 0; rank < context.world; ++rank) gathered[rank].resize(lengths[rank]);
  return gathered;
}

}  // namespace

at::Tensor Gather(const Context& context, const LocalTensor& part) {
  std::vector<LocalTensor> parts;
  for (const std::string& message : AllGatherBytes(context, PackHoldings({Hold("", part, true)}))) {
    parts.push_back(ToTorch(UnpackHoldings(message).at(0)));
  }
  return Reassemble(parts).to(part.local.device());
}

StateDict Gather(const Context& context, const LocalStateDict& parts) {
  std::vector<Holding> own;
  for (const auto& [key, part] : parts) own.push_back(Hold(key, part, true));
  std::map<std::string, std::map<int, LocalTensor>> by_key;
  const std::vector<std::string> messages = AllGatherBytes(context, PackHoldings(own));
  for (int rank = 0; rank < context.world; ++rank) {
    for (const Holding& holding : UnpackHoldings(messages[rank])) {
      by_key[holding.key][rank] = ToTorch(holding);
    }
  }
  StateDict state;
  for (const auto& [key, by_rank] : by_key) {
    std::vector<LocalTensor> in_order;
    for (int rank = 0; rank < context.world; ++rank) {
      Require(by_rank.contains(rank), "rank ", by_rank.begin()->first, " has '", key,
              "', but rank ", rank, " does not");
      in_order.push_back(by_rank.at(rank));
    }
    try {
      state[key] = Reassemble(in_order).to(parts.at(key).local.device());
    } catch (const std::invalid_argument& error) {
      Refuse("'", key, "': ", error.what());
    }
  }
  return state;
}

}  // namespace shardcheck
