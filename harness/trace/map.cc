#include "harness/trace/map.h"

#include <algorithm>

#include "harness/core/base/errors.h"

namespace shardcheck {
namespace {

const Names kFateNames = {"copied",   "rounded", "affine",   "derived",
                          "computed", "zero",    "constant", "unwritten"};

Json EncodePatch(const TraceMap& map, const Patch& patch) {
  const Provenance& from = patch.from;
  Json encoded = {{"fate", kFateNames[static_cast<size_t>(from.fate)]},
                  {"start", patch.where.base},
                  {"axes", Json::array()}};
  for (const Lattice::Axis& axis : patch.where.axes)
    encoded["axes"].push_back({axis.count, axis.step[0], axis.step[1]});
  if (from.placed()) encoded["source"] = map.sources[from.source].key;
  if (from.fate == Fate::kAffine) encoded.update({{"scale", from.scale}, {"shift", from.shift}});
  return encoded;
}

// Whether coordinate `side` of every point is below `size`, and none is negative.
bool StaysWithin(const Lattice& lattice, size_t side, int64_t size) {
  auto low = static_cast<double>(lattice.base.at(side));
  double high = low;
  double points = 1;
  for (const Lattice::Axis& axis : lattice.axes) {
    if (axis.count < 1) return false;
    points *= static_cast<double>(axis.count);
    (axis.step[side] < 0 ? low : high) +=
        static_cast<double>(axis.count - 1) * static_cast<double>(axis.step[side]);
  }
  const auto end = static_cast<double>(size);
  return low >= 0 && high < end && (side == 1 || points <= end);
}

Patch DecodePatch(const TraceMap& map, const MappedTensor& tensor, const Json& encoded) {
  const std::string fate = encoded.at("fate");
  RequireKnown("fate", fate, kFateNames);
  Patch patch = {{static_cast<Fate>(std::ranges::find(kFateNames, fate) - kFateNames.begin()), -1,
                  encoded.value("scale", 1.0), encoded.value("shift", 0.0)},
                 {{encoded.at("start").at(0), encoded.at("start").at(1)}}};
  for (const Json& axis : encoded.at("axes"))
    patch.where.axes.push_back({axis.at(0), {axis.at(1), axis.at(2)}});
  bool fits = StaysWithin(patch.where, 0, tensor.size());
  if (patch.from.fate < Fate::kComputed) {
    const auto source =
        std::ranges::find(map.sources, encoded.at("source").get<std::string>(), &SourceTensor::key);
    patch.from.source = static_cast<int>(source - map.sources.begin());
    fits &= source != map.sources.end() && StaysWithin(patch.where, 1, source->size());
  }
  if (!fits) throw BadInput(fmt::format("a part of '{}' lies outside a tensor", tensor.held.key));
  return patch;
}

Shape DecodeMapShape(const Json& entry) {
  Shape shape = entry.at("shape");
  if (!ByteCount(DType::kFloat32, shape)) throw BadInput(Describe(shape) + " is no shape");
  return shape;
}

}  // namespace

int64_t MappedTensor::Count(Fate fate) const {
  int64_t count = 0;
  for (const Patch& patch : patches) count += patch.from.fate == fate ? patch.where.size() : 0;
  return count;
}

std::map<int, int64_t> MappedTensor::Sources() const {
  std::map<int, int64_t> counts;
  for (const Patch& patch : patches) {
    if (patch.from.placed()) counts[patch.from.source] += patch.where.size();
  }
  return counts;
}

std::vector<Whence> MappedTensor::Origins(int64_t step) const {
  std::vector<Whence> origins((size() + step - 1) / step);
  for (const Patch& patch : patches) {
    if (!patch.from.placed()) continue;
    ForEachPair(patch.where, [&](int64_t position, int64_t index) {
      if (position % step == 0) origins[position / step] = {patch.from.source, index};
    });
  }
  return origins;
}

const MappedTensor* TraceMap::Find(int rank, const std::string& key) const {
  const auto found = positions.find({rank, key});
  return found == positions.end() ? nullptr : &tensors[found->second];
}

bool TraceMap::AnyComputed() const {
  return std::ranges::any_of(tensors, [](auto& one) { return one.Count(Fate::kComputed) > 0; });
}

bool TraceMap::IsScales(int source) const {
  return std::ranges::count(sources, source, &SourceTensor::scales) > 0;
}

std::set<std::string> TraceMap::FilledKeys() const {
  std::set<std::string> keys;
  for (const MappedTensor& tensor : tensors) {
    if (!tensor.Sources().empty()) keys.insert(tensor.held.key);
  }
  return keys;
}

std::vector<uint8_t> TraceMap::Copies(int source) const {
  std::vector<uint8_t> copies(sources[source].size());
  ForEachPatchOf(source, [&](const MappedTensor& /*tensor*/, const Patch& patch) {
    ForEachPair(patch.where, [&](int64_t /*position*/, int64_t index) {
      if (copies[index] < UINT8_MAX) ++copies[index];
    });
  });
  return copies;
}

void TraceMap::Index() {
  holders.assign(sources.size(), {});
  for (size_t at = 0; at < tensors.size(); ++at) {
    positions[{tensors[at].rank, tensors[at].held.key}] = at;
    for (const auto& entry : tensors[at].Sources()) holders[entry.first].push_back(at);
  }
}

PatchFolder::PatchFolder(const Shape& local_shape) : row_length_(1) {
  for (const int64_t length : local_shape) row_length_ = length > 1 ? length : row_length_;
}

void PatchFolder::Select(const Provenance& from) {
  current_from_ = from;
  current_ = &streams_[from];
}

void PatchFolder::Restart(Stream& run, int64_t position, int64_t index) const {
  if (run.count > 0) {
    Lattice lattice = {{run.start[0], run.start[1]}};
    if (run.count > 1) lattice.axes = {{run.count, {run.step[0], run.step[1]}}};
    run.folder.Add(std::move(lattice));
  }
  run.start = {position, index};
  run.count = 0;
  run.row_end = (position / row_length_ + 1) * row_length_;
}

size_t PatchFolder::size() const {
  size_t count = 0;
  for (const auto& entry : streams_) count += entry.second.folder.size();
  return count;
}

std::vector<Patch> PatchFolder::Finish() && {
  std::vector<Patch> patches;
  for (auto& [from, run] : streams_) {
    Restart(run, 0, 0);
    for (Lattice& lattice : std::move(run.folder).Finish())
      patches.push_back({from, std::move(lattice)});
  }
  std::ranges::sort(patches, {}, [](const Patch& patch) { return patch.where.base[0]; });
  return patches;
}

Json EncodeMap(const TraceMap& map) {
  Json encoded = {{"world", map.world}, {"sources", Json::array()}, {"tensors", Json::array()}};
  for (const SourceTensor& source : map.sources)
    encoded["sources"].push_back({{"key", source.key}, {"shape", source.shape}});
  for (const MappedTensor& tensor : map.tensors) {
    Json patches = Json::array();
    for (const Patch& patch : tensor.patches) patches.push_back(EncodePatch(map, patch));
    encoded["tensors"].push_back({{"rank", tensor.rank},
                                  {"key", tensor.held.key},
                                  {"shape", tensor.held.local_shape},
                                  {"parts", patches}});
  }
  return encoded;
}

TraceMap DecodeMap(const Json& encoded) {
  TraceMap map = {.world = encoded.at("world")};
  for (const Json& entry : encoded.at("sources"))
    map.sources.push_back({.key = entry.at("key"), .shape = DecodeMapShape(entry)});
  for (const Json& entry : encoded.at("tensors")) {
    MappedTensor& tensor = map.tensors.emplace_back();
    tensor.rank = entry.at("rank");
    if (tensor.rank < 0 || tensor.rank >= map.world) throw BadInput("a rank is outside its world");
    tensor.held.key = entry.at("key");
    tensor.held.shape = tensor.held.local_shape = DecodeMapShape(entry);
    for (const Json& patch : entry.at("parts"))
      tensor.patches.push_back(DecodePatch(map, tensor, patch));
  }
  map.Index();
  return map;
}

}  // namespace shardcheck
