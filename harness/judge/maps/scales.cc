#include "harness/judge/maps/scales.h"

#include <algorithm>
#include <cmath>

#include "harness/core/base/text.h"
#include "harness/trace/key_names.h"

namespace shardcheck {
namespace {

// From a position in a tensor to one in its scales.
using Blocking = std::function<int64_t(int64_t)>;

// The lengths that blocks may have, where `length` elements have `count` scales.
std::set<int64_t> BlockLengths(int64_t length, int64_t count) {
  if (count == 1) return {length};
  std::set<int64_t> usual;
  std::set<int64_t> possible;
  for (int64_t block = 1; block <= length; ++block) {
    if ((length + block - 1) / block != count) continue;
    possible.insert(block);
    if (std::has_single_bit(static_cast<uint64_t>(block)) || block * count == length)
      usual.insert(block);
  }
  return usual.empty() ? possible : usual;
}

// Every way in which tensors of these shapes can be a weight and the scales of its blocks. The
// dimensions that the scales lack are the last or the first.
std::vector<Blocking> BlockingsOf(const Shape& shape, const Shape& scales) {
  constexpr size_t kBlockingsMax = 256;
  if (ElementCount(scales) == 1) return {[](int64_t) { return 0; }};
  if (scales.size() > shape.size()) return {};
  std::set<Shape> grids;
  for (const bool leads : {true, false}) {
    Shape grid = scales;
    grid.insert(leads ? grid.end() : grid.begin(), shape.size() - scales.size(), 1);
    grids.insert(grid);
  }
  std::vector<Blocking> blockings;
  for (const Shape& grid : grids) {
    std::vector<Shape> blocks = {{}};
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      for (const Shape& begun : std::exchange(blocks, {})) {
        for (const int64_t length : BlockLengths(shape[dim], grid[dim])) {
          if (blocks.size() < kBlockingsMax) blocks.emplace_back(begun).push_back(length);
        }
      }
    }
    for (const Shape& block : blocks) {
      blockings.emplace_back([shape, grid, block](int64_t position) {
        const Shape at = Unravel(position, shape);
        int64_t index = 0;
        for (size_t dim = 0; dim < at.size(); ++dim)
          index = index * grid[dim] + at[dim] / block[dim];
        return index;
      });
    }
  }
  return blockings;
}

// A tensor's scales, and one way to read them. Without scales, every element stands for itself.
struct Scaling {
  double Apply(double value, int64_t position) const {
    return scales == nullptr ? value
                             : value * std::pow(scales->At(blocking(position)).real(), power);
  }

  const Tensor* scales = nullptr;
  Blocking blocking;
  // -1 where a model stores the scales' reciprocals.
  int power = 1;
};

std::vector<Scaling> ScalingsOf(const Tensor* scales, const std::vector<Blocking>& blockings) {
  if (scales == nullptr) return {{}};
  std::vector<Scaling> scalings;
  for (const int power : {1, -1}) {
    for (const Blocking& blocking : blockings) scalings.push_back({scales, blocking, power});
  }
  return scalings;
}

class ScaleJudge {
 public:
  ScaleJudge(const TraceMap& map, const MappedTensor& tensor, const MappedTensor* scales)
      : map_(map), tensor_(tensor), scales_(scales), step_(SamplingStep(tensor)) {
    const std::vector<Whence> origins = tensor.Origins(step_);
    for (int64_t i = 0; i < std::ssize(origins); ++i) {
      if (origins[i].source >= 0)
        elements_[origins[i].source].emplace_back(i * step_, origins[i].index);
    }
  }

  // Returns false if the shapes allow no reading.
  bool Judge(std::optional<Finding>& finding) const {
    const std::vector<Scaling> ways =
        ScalingsOf(scales_ != nullptr ? &scales_->held.local.value() : nullptr, HeldBlockings());
    std::optional<Miss> closest;
    for (const Scaling& held : ways) {
      std::optional<Miss> worst;
      for (const auto& entry : elements_) {
        const std::vector<Scaling> sent = SourceScalings(entry.first);
        if (sent.empty()) return false;
        std::optional<Miss> best;
        for (const Scaling& one : sent) {
          if (one.power != held.power && SharesScaleName(entry.first)) continue;
          const Miss miss = Compare(entry.first, held, one);
          if (!best || miss.count < best->count) best = miss;
          if (best->count == 0) break;
        }
        if (!worst || best->count > worst->count) worst = best;
      }
      if (!worst || worst->count == 0) return true;
      if (!closest || worst->count < closest->count) closest = worst;
    }
    if (closest) finding = Accuse(*closest);
    return closest.has_value();
  }

 private:
  struct Miss {
    int64_t count = 0;
    int source = 0;
    // The first wrong element.
    std::pair<int64_t, int64_t> element;
    Scaling held;
    Scaling sent;
  };

  // Scales of one name have one meaning.
  bool SharesScaleName(int source) const {
    const int scales = map_.sources[source].scales;
    return scales >= 0 && scales_ != nullptr &&
           LastSegment(map_.sources[scales].key) == LastSegment(scales_->held.key);
  }

  std::vector<Blocking> HeldBlockings() const {
    if (scales_ == nullptr) return {};
    std::vector<Blocking> blockings =
        BlockingsOf(tensor_.held.local_shape, scales_->held.local_shape);
    // A fused layer may have one scale for each of the tensors that it was made of.
    if (scales_->size() == std::ssize(elements_) && elements_.size() > 1) {
      std::set<int64_t> starts;
      for (const auto& entry : elements_) starts.insert(entry.second.front().first);
      blockings.emplace_back([starts](int64_t position) {
        return std::distance(starts.begin(), starts.upper_bound(position)) - 1;
      });
    }
    return blockings;
  }

  std::vector<Scaling> SourceScalings(int index) const {
    const SourceTensor& source = map_.sources[index];
    if (source.scales < 0) return {{}};
    const SourceTensor& scales = map_.sources[source.scales];
    // The parts of a fused source, which have a scale each, can be of any size.
    if (scales.shape.size() == 1 && source.shape.size() == 2 && scales.size() > 1 &&
        std::ranges::count(source.shape, scales.size()) == 0)
      return {};
    return ScalingsOf(&scales.sample, BlockingsOf(source.shape, scales.shape));
  }

  // What a quantisation may change: a share of the value, and so many steps of the scale.
  std::pair<double, double> Slack(int source) const {
    constexpr double kCastShare = 1.0 / 64;
    const DTypeInfo& info = Info(tensor_.held.dtype);
    const bool is_moved = std::ranges::all_of(tensor_.patches, [&](const Patch& patch) {
      return patch.from.source != source || patch.from.fate == Fate::kCopied;
    });
    if (is_moved || info.size_bytes > 1) return {kCastShare, 0};
    if (info.family != Family::kFloat) return {kCastShare, 1};
    return {kCastShare + std::ldexp(1, -info.mantissa_bits - 1), 1.0 / 64};
  }

  Miss Compare(int source, const Scaling& held, const Scaling& sent) const {
    const auto [share, steps] = Slack(source);
    Miss miss = {.source = source, .held = held, .sent = sent};
    for (const auto& [position, index] : elements_.at(source)) {
      const double expected = sent.Apply(map_.sources[source].sample.At(index).real(), index);
      const double actual = held.Apply(tensor_.held.local->At(position).real(), position);
      const double allowed = share * std::abs(expected) + std::abs(held.Apply(steps, position));
      if (!(std::abs(actual - expected) <= allowed) && miss.count++ == 0)
        miss.element = {position, index};
    }
    return miss;
  }

  Finding Accuse(const Miss& miss) const {
    const auto [position, index] = miss.element;
    Landing scale = {tensor_.rank};
    std::vector<const MappedTensor*> shown = {&tensor_};
    if (scales_ != nullptr) {
      scale.held = {scales_->held.key, scales_->held.local_shape, miss.held.blocking(position)};
      shown.push_back(scales_);
    }
    if (const int scales = map_.sources[miss.source].scales; scales >= 0)
      scale.source = {map_.sources[scales].key, map_.sources[scales].shape,
                      miss.sent.blocking(index)};
    return MapFinding(Code::kWrongScale, map_, shown,
                      {.landings = {LandingAt(map_, tensor_, position), scale},
                       .powers = {miss.held.power, miss.sent.power},
                       .slack = Slack(miss.source)});
  }

  const TraceMap& map_;
  const MappedTensor& tensor_;
  const MappedTensor* scales_;
  int64_t step_;
  // For each source, positions in the tensor and in the source.
  std::map<int, std::vector<std::pair<int64_t, int64_t>>> elements_;
};

}  // namespace

Verdict JudgeScales(const TraceMap& map) {
  Verdict verdict;
  std::map<std::pair<int, std::string>, std::vector<Holding>> scales_by_module;
  for (const MappedTensor& tensor : map.tensors) {
    if (NamesScales(tensor.held.key) && tensor.held.local)
      scales_by_module[{tensor.rank, OwnerOfKey(tensor.held.key)}].push_back(
          WithoutValues(tensor.held));
  }
  for (const MappedTensor& tensor : map.tensors) {
    const bool is_derived = tensor.Count(Fate::kDerived) > 0;
    const bool was_quantized = std::ranges::any_of(
        tensor.Sources(), [&](const auto& entry) { return map.sources[entry.first].scales >= 0; });
    const bool is_quantized = MayBeQuantized(tensor.held);
    if (!was_quantized && !(is_quantized && is_derived)) continue;
    const Holding* found =
        is_quantized || !is_derived
            ? FindScales(tensor.held, scales_by_module[{tensor.rank, OwnerOfKey(tensor.held.key)}])
            : nullptr;
    const MappedTensor* scales = found != nullptr ? map.Find(tensor.rank, found->key) : nullptr;
    std::optional<Finding> finding;
    const bool is_dequantized = is_derived && !is_quantized;
    if ((scales == nullptr && !is_dequantized) || !ScaleJudge(map, tensor, scales).Judge(finding)) {
      verdict.notes.insert(fmt::format("the blocks and scales of '{}' could not be paired",
                                       PatternsOf({tensor.held.key})[0]));
    }
    if (finding) return Verdict::Of(*std::move(finding));
  }
  return verdict;
}

}  // namespace shardcheck
