#include "harness/protocol/report.h"

#include <map>

#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

Layout DecodeMesh(const Json& layout) {
  using enum Partial::Reduce;
  static const std::map<std::string, Partial::Reduce> reductions = {
      {"sum", kSum}, {"avg", kAverage}, {"max", kMax}, {"min", kMin}, {"product", kProduct}};
  OnMesh on_mesh{layout.at("mesh").get<Shape>(), std::nullopt, {}};
  if (!layout.at("coordinate").is_null()) on_mesh.coordinate = layout.at("coordinate").get<Shape>();
  std::string reduce;
  for (const Json& placement : layout.at("placements")) {
    const Json& kind = placement.at("kind");
    if (kind == "partial" && reduce.empty()) reduce = placement.at("reduce");
    if (kind == "replicate") {
      on_mesh.placements.emplace_back(Replicate{});
    } else if (kind == "shard") {
      on_mesh.placements.emplace_back(
          Shard{placement.at("dim"), placement.value("split_factor", 1)});
    } else if (kind == "partial" && placement.at("reduce") == reduce &&
               reductions.contains(reduce)) {
      on_mesh.placements.emplace_back(Partial{reductions.at(reduce)});
    } else {
      return UnknownLayout{"a DTensor with the placements " + Dump(layout.at("placements"))};
    }
  }
  return on_mesh;
}

Layout DecodeLayout(const Json& layout) {
  const Json& kind = layout.at("kind");
  if (kind == "whole") return Whole{};
  if (kind == "mesh") return DecodeMesh(layout);
  if (kind == "flat") return FlatRun{layout.at("start")};
  if (kind == "box") return Box{layout.at("offsets").get<Shape>()};
  return UnknownLayout{layout.at("what")};
}

// Takes its values from the front of `blob`, or from `place` if that has a spool.
Holding DecodeHolding(const Json& entry, const std::vector<Layout>& layouts, std::string_view& blob,
                      Tensor::Place& place) {
  static const std::map<std::string, Role> roles = {{"parameter", Role::kParameter},
                                                    {"buffer", Role::kBuffer},
                                                    {"transient", Role::kTransient},
                                                    {"entry", Role::kEntry}};
  Holding holding;
  if (entry.is_array()) {
    holding.key = entry.at(0);
    holding.role = Role::kObject;
    holding.text = entry.at(1);
    return holding;
  }
  holding.key = entry.at("key");
  holding.role = roles.at(entry.at("role"));
  holding.subclass = entry.value("subclass", "");
  holding.granule = entry.value("granule", int64_t{0});
  holding.shape = entry.at("shape").get<Shape>();
  holding.layout = layouts.at(entry.at("layout"));
  holding.identity = entry.at("identity");
  holding.local_shape = entry.value("local_shape", Shape());
  holding.meta = entry.value("meta", false);
  holding.away = entry.value("away", "");
  holding.contiguous = entry.value("contiguous", true);
  holding.trainable = entry.value("trainable", false);
  holding.address = entry.value("address", uint64_t{0});
  const std::string_view bytes = blob.substr(0, entry.value("bytes", size_t{0}));
  blob.remove_prefix(bytes.size());
  const std::string dtype_name = entry.at("dtype");
  if (const std::optional<DType> dtype = ParseDType(dtype_name)) {
    holding.dtype = *dtype;
    if (entry.contains("bytes") && place.spool != nullptr) {
      holding.local = Tensor::Spooled(*dtype, holding.local_shape, place);
    } else if (entry.contains("bytes")) {
      holding.local = Tensor(*dtype, holding.local_shape, std::string(bytes));
    }
  } else {
    holding.layout = UnknownLayout{"a tensor of dtype " + dtype_name};
  }
  place.offset_bytes += entry.value("bytes", int64_t{0});
  return holding;
}

}  // namespace

Holding HoldWhole(std::string key, Tensor tensor) {
  Holding holding;
  holding.key = std::move(key);
  holding.dtype = tensor.dtype();
  holding.shape = holding.local_shape = tensor.shape();
  holding.local = std::move(tensor);
  return holding;
}

Report::Report(std::vector<Holding> holdings, Json facts)
    : holdings_(std::move(holdings)), facts_(std::move(facts)) {
  for (size_t i = 0; i < holdings_.size(); ++i) positions_.try_emplace(holdings_[i].key, i);
}

const Holding* Report::Find(const std::string& key) const {
  const auto found = positions_.find(key);
  return found == positions_.end() ? nullptr : &holdings_[found->second];
}

Report Report::Without(const std::vector<std::string>& globs) const {
  std::vector<Holding> kept = holdings_;
  std::erase_if(kept, [&](const Holding& holding) { return MatchesAny(globs, holding.key); });
  return Report(std::move(kept), facts_);
}

std::vector<size_t> Report::Ties() const {
  std::vector<size_t> ties;
  std::map<std::tuple<uint64_t, Shape, DType, bool>, size_t> first;
  for (const Holding& holding : holdings_) {
    // One object has one address, so the address decides wherever there is one.
    const uint64_t mark = holding.address != 0 ? holding.address : holding.identity;
    const auto likeness = std::tuple(mark, holding.shape, holding.dtype, holding.contiguous);
    ties.push_back(mark == 0 ? ties.size()
                             : first.try_emplace(likeness, ties.size()).first->second);
  }
  return ties;
}

Report DecodeReport(const Json& message, std::string_view blob,
                    const std::shared_ptr<const Spool>& spool) {
  Tensor::Place place{spool, 0};
  std::vector<Layout> layouts;
  for (const Json& layout : message.at("layouts")) layouts.push_back(DecodeLayout(layout));
  std::vector<Holding> holdings;
  for (const Json& entry : message.at("holdings")) {
    holdings.push_back(DecodeHolding(entry, layouts, blob, place));
  }
  return Report(std::move(holdings), message.at("facts"));
}

}  // namespace shardcheck
