#include "harness/trace/tracer.h"

#include <algorithm>

#include "harness/trace/decode.h"
#include "harness/trace/key_names.h"

namespace shardcheck {
namespace {

// Up to this many keys are each varied, to name all that a computed tensor depends on. Of more,
// only those with elements that are placed nowhere.
constexpr size_t kKeysVariedMax = 32;
constexpr int64_t kFewElements = 8;
// The passes for what is no copy are many, and each is stored twice.
constexpr int64_t kTransformedElementsMax = int64_t{1} << 27;

using Passes = std::vector<RankReports>;

class Tracer {
 public:
  Tracer(const Report& state, uint64_t seed, const Probe& probe)
      : coder_(SourcesOf(state), seed), probe_(probe), map_{.sources = coder_.sources()} {}

  std::variant<TraceMap, NoMap> Run(Depth depth) && {
    std::optional<NoMap> problem = FindCopies();
    map_.Index();
    if (!problem && depth == Depth::kFunctions && (map_.AnyComputed() || MayHideAChoice()))
      problem = FindFunctions();
    map_.Index();
    if (!problem && depth == Depth::kFunctions && map_.AnyComputed()) problem = FindDependencies();
    if (problem) return *problem;
    NoteSpentScales();
    return std::move(map_);
  }

 private:
  // The greatest of a few scales can be the same one in every pass, and so look like its copy.
  bool MayHideAChoice() const {
    for (int source = 0; source < std::ssize(map_.sources); ++source) {
      const int64_t size = map_.sources[source].size();
      if (size <= kFewElements && std::ranges::count(map_.Copies(source), 0) > 0) return true;
    }
    return false;
  }

  // Spools the first state, whose values stay as the samples.
  std::optional<NoMap> Load(std::vector<State> states) {
    if (states_are_samples_) {
      states[0] = SpoolState(std::move(states[0]));
      auto source = map_.sources.begin();
      for (const NamedTensor& entry : states[0]) {
        if (entry.same_as.empty()) (source++)->sample = entry.tensor;
      }
    }
    std::optional<Passes> passes = probe_(states);
    if (!passes) return NoMap{NoMap::Why::kProbeFailed};
    passes_ = std::move(*passes);
    return std::nullopt;
  }

  // Empty if the tensor is not of one form in all passes.
  Readings ReadingsOf(const MappedTensor& tensor) const {
    Readings readings;
    for (const RankReports& pass : passes_) {
      const Holding* held = pass[tensor.rank].Find(tensor.held.key);
      if (held == nullptr || !held->local || held->dtype != tensor.held.dtype ||
          held->local_shape != tensor.held.local_shape)
        return {};
      readings.push_back(&*held->local);
    }
    return readings;
  }

  static NoMap TooIrregular(const MappedTensor& tensor) {
    return {NoMap::Why::kUnreadable,
            fmt::format("the map has more than {} unrelated parts at '{}'; use smaller sizes",
                        kPatchesMax, tensor.held.key)};
  }

  std::optional<NoMap> AddTensor(int rank, const Holding& held) {
    MappedTensor& tensor = map_.tensors.emplace_back(MappedTensor{rank, held});
    if (held.meta) {
      if (tensor.size() > 0 && held.role != Role::kTransient)
        tensor.patches = {{{Fate::kUnwritten}, {{0, 0}, {{tensor.size(), {1, 0}}}}}};
      return std::nullopt;
    }
    if (!held.local) {
      return NoMap{NoMap::Why::kUnreadable,
                   fmt::format("'{}' is {}", held.key, Describe(held.layout))};
    }
    const Readings readings = ReadingsOf(tensor);
    if (readings.empty()) return NotFixed(rank, held.key);
    const bool whole = DecodeCopies(coder_, readings, tensor);
    patch_count_ += tensor.patches.size();
    return whole && patch_count_ < kPatchesMax ? std::nullopt : std::optional(TooIrregular(tensor));
  }

  std::optional<NoMap> FindCopies() {
    if (map_.sources.empty()) return NoMap{NoMap::Why::kNoTensors, "the source has no tensors"};
    std::vector<State> states = {coder_.Fresh()};
    for (int digit = 0; digit < coder_.digit_count(); ++digit)
      states.push_back(coder_.Digit(digit));
    if (auto problem = Load(std::move(states))) return problem;
    map_.world = static_cast<int>(passes_[0].size());
    for (int rank = 0; rank < map_.world; ++rank) {
      for (const Holding& held : passes_[0][rank].holdings()) {
        if (auto problem = held.role == Role::kObject ? std::nullopt : AddTensor(rank, held))
          return problem;
      }
    }
    if (map_.tensors.empty())
      return NoMap{NoMap::Why::kNoTensors, "the destination has no tensors on any rank"};
    return std::nullopt;
  }

  std::optional<NoMap> FindFunctions() {
    int64_t total = 0;
    for (const SourceTensor& source : map_.sources) total += source.size();
    if (total > kTransformedElementsMax) {
      return NoMap{NoMap::Why::kUnreadable,
                   fmt::format("a load that changes values is traced up to {} elements, not {}",
                               kTransformedElementsMax, total)};
    }
    // The empty states repeat the first.
    std::vector<State> states = {coder_.Ramp(), {}, {}, coder_.Level(true), coder_.Level(false)};
    for (int bit = 0; bit < coder_.bit_count(); ++bit) states.push_back(coder_.Bit(bit));
    if (auto problem = Load(std::move(states))) return problem;
    for (MappedTensor& tensor : map_.tensors) {
      if (tensor.held.meta) continue;
      Readings readings = ReadingsOf(tensor);
      if (readings.empty() || *readings[0] != *readings[1] || *readings[0] != *readings[2])
        return NotFixed(tensor.rank, tensor.held.key);
      readings.erase(readings.begin() + 1, readings.begin() + 3);
      tensor.held.local = *readings[0];
      const bool is_settled = tensor.Count(Fate::kComputed) + tensor.Count(Fate::kConstant) == 0 &&
                              tensor.size() > kFewElements;
      if (!is_settled && !DecodeFunctions(coder_, readings, tensor)) return TooIrregular(tensor);
    }
    return std::nullopt;
  }

  // Scales go into the values that are dequantised with them.
  void NoteSpentScales() {
    for (const MappedTensor& tensor : map_.tensors) {
      for (const Patch& patch : tensor.patches) {
        const int scales =
            patch.from.fate == Fate::kDerived ? map_.sources[patch.from.source].scales : -1;
        if (scales < 0) continue;
        map_.sources[scales].rest_is_used = true;
        map_.sources[scales].idle_dim = -1;
      }
    }
  }

  // Which elements of a source a pass varies.
  struct Variation {
    int source;
    bool only_unplaced = false;
    int last_of_dim = -1;
  };

  bool ChangesComputed(const MappedTensor& tensor, size_t pass) const {
    const Holding* now = passes_[pass][tensor.rank].Find(tensor.held.key);
    if (now == nullptr || !now->local || now->local->size() != tensor.size()) return true;
    const Tensor& before = tensor.held.local.value();
    const Tensor& after = *now->local;
    bool changes = false;
    for (const Patch& patch : tensor.patches) {
      if (patch.from.fate != Fate::kComputed) continue;
      ForEachPair(patch.where, [&](int64_t position, int64_t /*index*/) {
        changes = changes || before.Elements(position) != after.Elements(position);
      });
    }
    return changes;
  }

  void PlanVariations(int source, std::vector<Variation>& variations, std::vector<State>& states) {
    const auto copies = std::make_shared<const std::vector<uint8_t>>(map_.Copies(source));
    const int64_t unplaced = std::ranges::count(*copies, 0);
    const auto add = [&](Variation variation, const std::function<bool(int64_t)>& chosen) {
      variations.push_back(variation);
      states.push_back(SpoolState(coder_.Varied(source, chosen)));
    };
    const bool is_placed = !map_.holders[source].empty();
    if (unplaced > 0 || map_.sources.size() <= kKeysVariedMax)
      add({source, !is_placed}, [](int64_t) { return true; });
    if (unplaced > 0 && is_placed)
      add({source, true}, [copies](int64_t index) { return (*copies)[index] == 0; });
    const Shape& shape = map_.sources[source].shape;
    int64_t stride = map_.sources[source].size();
    for (int dim = 0; !is_placed && stride > 0 && dim < std::ssize(shape); ++dim) {
      const int64_t length = shape[dim];
      stride /= length;
      if (length > 1)
        add({source, false, dim},
            [=](int64_t index) { return index / stride % length == length - 1; });
    }
  }

  std::optional<NoMap> FindDependencies() {
    std::vector<State> states = {coder_.Ramp()};
    std::vector<Variation> variations = {{-1}};
    for (int source = 0; source < std::ssize(map_.sources); ++source)
      PlanVariations(source, variations, states);
    states_are_samples_ = false;
    if (auto problem = Load(std::move(states))) return problem;
    for (size_t pass = 1; pass < variations.size(); ++pass) {
      const Variation& variation = variations[pass];
      SourceTensor& source = map_.sources[variation.source];
      bool is_used = false;
      for (MappedTensor& tensor : map_.tensors) {
        if (tensor.Count(Fate::kComputed) == 0 || !ChangesComputed(tensor, pass)) continue;
        if (std::ranges::count(tensor.depends_on, variation.source) == 0)
          tensor.depends_on.push_back(variation.source);
        // A scale may be taken from a whole tensor, of which only a part then arrives.
        is_used |= map_.holders[variation.source].empty() || !NamesScales(tensor.held.key);
      }
      if (variation.only_unplaced) source.rest_is_used = is_used;
      if (variation.last_of_dim >= 0 && !is_used) source.idle_dim = variation.last_of_dim;
    }
    return std::nullopt;
  }

  Coder coder_;
  const Probe& probe_;
  TraceMap map_;
  // Of the latest call of the probe.
  Passes passes_;
  bool states_are_samples_ = true;
  size_t patch_count_ = 0;
};

}  // namespace

NoMap NotFixed(int rank, const std::string& key) {
  return {
      NoMap::Why::kNotFixed,
      fmt::format("the load is no fixed map: two loads of one checkpoint give rank {} different "
                  "results in '{}'",
                  rank, key)};
}

std::variant<TraceMap, NoMap> Trace(const Report& state, uint64_t seed, const Probe& probe,
                                    Depth depth) {
  return Tracer(state, seed, probe).Run(depth);
}

}  // namespace shardcheck
