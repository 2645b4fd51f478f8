// Small values that tests in several folders start from.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "harness/protocol/case.h"
#include "harness/protocol/evidence.h"
#include "properties/plan/inventory.h"

namespace shardcheck {

using Values = std::vector<double>;

inline Tensor TensorOf(const Shape& shape, const Values& values, DType dtype = DType::kFloat32) {
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.Set(i, values.at(i));
  return tensor;
}

inline Tensor VectorOf(const Values& values, DType dtype = DType::kFloat32) {
  return TensorOf({std::ssize(values)}, values, dtype);
}

inline Values ValuesOf(const Tensor& tensor) {
  Values values;
  for (int64_t i = 0; i < tensor.size(); ++i) values.push_back(tensor.At(i).real());
  return values;
}

inline Layout RowShard(int rank, int world) { return OnMesh{{world}, Shape{rank}, {Shard{0}}}; }

// A trained parameter. Those with the same non-zero `address` are tied.
inline Holding ParameterOf(const std::string& key, Tensor tensor, uint64_t address = 0) {
  Holding holding = HoldWhole(key, std::move(tensor));
  holding.role = Role::kParameter;
  holding.trainable = true;
  holding.address = address;
  return holding;
}

// `modules` are the paths below the root, parents first.
inline Inventory InventoryOf(const std::vector<Holding>& holdings, const Names& modules = {}) {
  Json tree = Json::array({{{"path", ""}, {"identity", 0}, {"container", false}}});
  for (const std::string& path : modules) {
    tree.push_back({{"path", path}, {"identity", tree.size()}, {"container", false}});
  }
  RankRecord record;
  record.reports["live"] = Report(holdings, {{"modules", tree}});
  record.reports["state"] = Report(holdings);
  return Inventory(record);
}

inline Case SampleCase(const std::string& property = "load", const std::string& shard = "fsdp2") {
  const Build build = {{{"rows", 3}}, "float32"};
  return {.property = property,
          .world = 2,
          .model = build,
          .saved = build,
          .shard = shard,
          .stacks = {{"", ParseStack(shard)}},
          .route = "full"};
}

inline Call CallAmong(int world, const std::string& op, int peer = -1, int64_t count = 4) {
  Call call = {op, "world", {}, peer, count, "float32", "load"};
  for (int rank = 0; rank < world; ++rank) call.members.push_back(rank);
  return call;
}

// A rank that is still in its load, having begun `calls`.
inline RankRecord RankInLoad(std::vector<Call> calls = {}) {
  return {.step = "load", .steps_begun = 3, .calls = std::move(calls)};
}

}  // namespace shardcheck
