// Loads that are given as tables of origins, for tests of the tracer and of its judges.
#pragma once

#include <functional>
#include <map>
#include <numeric>

#include "harness/core/tensor/values.h"
#include "harness/trace/passes.h"
#include "harness/trace/tracer.h"

namespace shardcheck {

inline constexpr Whence kLeftAlone = {-1, 0};
inline constexpr Whence kZeroed = {-1, 1};

// A tensor of origins, with the operations that converters use.
struct Origins {
  static Origins Of(int source, const Shape& shape) {
    Origins all = {shape};
    for (int64_t i = 0; i < ElementCount(shape); ++i) all.elements.push_back({source, i});
    return all;
  }

  // A negative row is padding.
  Origins Rows(const Shape& rows, Whence padding = kZeroed) const {
    const int64_t width = ElementCount({shape.begin() + 1, shape.end()});
    Origins taken = {shape};
    taken.shape[0] = std::ssize(rows);
    for (const int64_t row : rows) {
      for (int64_t i = 0; i < width; ++i)
        taken.elements.push_back(row < 0 ? padding : elements.at(row * width + i));
    }
    return taken;
  }

  // Rows past the end are padding.
  Origins Slice(int64_t start, int64_t count, Whence padding = kZeroed) const {
    Shape rows(count);
    std::iota(rows.begin(), rows.end(), start);
    for (int64_t& row : rows) row = row < shape[0] ? row : -1;
    return Rows(rows, padding);
  }

  Origins Transposed() const {
    Origins turned = {{shape[1], shape[0]}};
    for (int64_t i = 0; i < std::ssize(elements); ++i)
      turned.elements.push_back(elements[i % shape[0] * shape[1] + i / shape[0]]);
    return turned;
  }

  Origins Above(const Origins& other) const {
    Origins both = *this;
    both.shape[0] += other.shape[0];
    both.elements.insert(both.elements.end(), other.elements.begin(), other.elements.end());
    return both;
  }

  Shape shape;
  std::vector<Whence> elements;
};

struct TabledLoad {
  Origins AddSource(const std::string& key, const Shape& shape, DType dtype = DType::kFloat32) {
    sources.push_back(HoldWhole(key, Tensor(dtype, shape)));
    return Origins::Of(static_cast<int>(sources.size()) - 1, shape);
  }

  void Put(int rank, const std::string& key, Origins origins) {
    ranks.resize(std::max<size_t>(ranks.size(), rank + 1));
    ranks[rank].emplace_back(key, std::move(origins));
  }

  RankReports Load(const State& state) const {
    RankReports reports;
    for (const auto& tensors : ranks) {
      std::vector<Holding> holdings;
      for (const auto& [key, origins] : tensors) {
        Tensor tensor(dtype.value_or(sources[0].dtype), origins.shape);
        for (int64_t i = 0; i < tensor.size(); ++i) {
          const Whence from = origins.elements[i];
          const double blank = from == kZeroed ? 0 : kRankPoison + static_cast<int>(reports.size());
          tensor.Set(i, from.source < 0
                            ? blank
                            : change(key, state[from.source].tensor.At(from.index).real()));
        }
        holdings.push_back(HoldWhole(key, tensor));
      }
      reports.emplace_back(holdings);
    }
    return reports;
  }

  std::variant<TraceMap, NoMap> TryTrace(uint64_t seed = 1) {
    return Trace(Report(sources), seed, [this](const std::vector<State>& states) {
      std::vector<RankReports> passes;
      for (const State& some : states) {
        State state = states[0];
        for (const NamedTensor& entry : some)
          *std::ranges::find(state, entry.key, &NamedTensor::key) = entry;
        passes.push_back(Load(state));
        ++loads;
      }
      return std::optional(passes);
    });
  }

  TraceMap Map(uint64_t seed = 1) { return std::get<TraceMap>(TryTrace(seed)); }

  std::vector<Holding> sources;
  std::vector<std::vector<std::pair<std::string, Origins>>> ranks;
  // The destination's, if it is not the first source's.
  std::optional<DType> dtype;
  std::function<double(const std::string& key, double)> change = [](auto&, double x) { return x; };
  int loads = 0;
};

}  // namespace shardcheck
