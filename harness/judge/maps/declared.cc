#include "harness/judge/maps/declared.h"

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/trace/key_names.h"

namespace shardcheck {
namespace {

// The position among the map's sources, or -1.
int SourceNamed(const TraceMap& map, const std::string& key) {
  const auto found = std::ranges::find_if(map.sources, [&](const SourceTensor& source) {
    return source.key == key || Contains(source.tied, key);
  });
  return found == map.sources.end() ? -1 : static_cast<int>(found - map.sources.begin());
}

// Fills in the box of `part`. Returns why it is no claim about `tensor`, or else nothing.
std::string Complete(DeclaredPart& part, const TraceMap& map, const MappedTensor* tensor) {
  if (tensor == nullptr) return "the rank has no such tensor";
  const Shape& local = tensor->held.local_shape;
  if (part.start.empty()) part.start.resize(local.size());
  if (part.shape.empty() && part.start.size() == local.size()) {
    for (size_t dim = 0; dim < local.size(); ++dim)
      part.shape.push_back(local[dim] - std::max<int64_t>(0, part.start[dim]));
  }
  bool fits = part.start.size() == local.size() && part.shape.size() == local.size();
  for (size_t dim = 0; fits && dim < local.size(); ++dim) {
    fits = part.start[dim] >= 0 && part.shape[dim] >= 0 &&
           part.shape[dim] <= local[dim] - part.start[dim];
  }
  if (!fits) {
    return fmt::format("start {} and shape {} are no box in its shape, {}", Describe(part.start),
                       Describe(part.shape), Describe(local));
  }
  const int source = SourceNamed(map, part.source);
  if (source < 0) return "";
  const Shape& whole = map.sources[source].shape;
  if (part.offsets.size() == whole.size() && whole.size() >= local.size()) return "";
  return fmt::format("its shape is {} and its offsets are {}, but '{}' has shape {}",
                     Describe(local), Describe(part.offsets), part.source, Describe(whole));
}

bool Covers(const DeclaredPart& part, const Shape& index) {
  for (size_t dim = 0; dim < index.size(); ++dim) {
    if (index[dim] < part.start[dim] || index[dim] - part.start[dim] >= part.shape[dim])
      return false;
  }
  return true;
}

// The element of `source` that `part` claims at an index that it covers, if there is one.
Whence ClaimedAt(const TraceMap& map, int source, const DeclaredPart& part, const Shape& index) {
  if (source < 0) return {};
  const Shape& whole = map.sources[source].shape;
  const size_t extra = whole.size() - index.size();
  int64_t position = 0;
  for (size_t dim = 0; dim < whole.size(); ++dim) {
    const int64_t within = dim < extra ? 0 : index[dim - extra] - part.start[dim - extra];
    if (part.offsets[dim] < -within || part.offsets[dim] >= whole[dim] - within) return {};
    position = position * whole[dim] + part.offsets[dim] + within;
  }
  return {source, position};
}

std::optional<MapFault> FindBelied(const TraceMap& map, const MappedTensor& tensor,
                                   const DeclaredPart& part) {
  const int source = SourceNamed(map, part.source);
  const int64_t step = tensor.size() <= kOriginsMax ? 1 : SamplingStep(tensor);
  const std::vector<Whence> origins = tensor.Origins(step);
  for (int64_t position = 0; position < tensor.size(); position += step) {
    const Shape index = Unravel(position, tensor.held.local_shape);
    if (!Covers(part, index)) continue;
    const Whence expected = ClaimedAt(map, source, part, index);
    const Whence actual = origins[position / step];
    const bool is_padding = source >= 0 && expected.source < 0 && actual.source < 0;
    if (is_padding || (expected.source >= 0 && expected == actual)) continue;
    MapFault fault = {.landings = {LandingAt(map, tensor, position)}, .declared = part};
    if (expected.source >= 0) {
      fault.landings.push_back({tensor.rank,
                                fault.landings[0].held,
                                {part.source, map.sources[source].shape, expected.index}});
    }
    return fault;
  }
  return std::nullopt;
}

}  // namespace

std::vector<DeclaredPart> DecodeDeclaredParts(const Report& report) {
  std::vector<DeclaredPart> parts;
  for (const Json& part : report.facts().at("parts")) {
    parts.push_back({.by = part.value("by", "the destination"),
                     .key = part.at("key").get<std::string>(),
                     .start = part.value("start", Shape()),
                     .shape = part.value("shape", Shape()),
                     .source = part.at("source").get<std::string>(),
                     .offsets = part.at("offsets").get<Shape>()});
  }
  return parts;
}

Verdict JudgeDeclaredParts(const TraceMap& map,
                           const std::vector<std::vector<DeclaredPart>>& parts) {
  if (std::ranges::all_of(parts, [](const auto& of_rank) { return of_rank.empty(); }))
    return Verdict::Of(Verdict::Outcome::kMisdeclared, "declares gives no part on any rank");
  Names unchecked;
  for (int rank = 0; rank < std::ssize(parts); ++rank) {
    for (DeclaredPart part : parts[rank]) {
      const MappedTensor* tensor = map.Find(rank, part.key);
      if (const std::string problem = Complete(part, map, tensor); !problem.empty()) {
        return Verdict::Of(Verdict::Outcome::kMisdeclared,
                           fmt::format("declares gives a part of '{}' on rank {}, but {}", part.key,
                                       rank, problem));
      }
      if (tensor->Count(Fate::kComputed) > 0) {
        unchecked.push_back(part.key);
      } else if (std::optional<MapFault> fault = FindBelied(map, *tensor, part)) {
        return Verdict::Of(MapFinding(Code::kNotAsDeclared, map, {tensor}, *std::move(fault)));
      }
    }
  }
  if (unchecked.empty()) return {};
  return {.notes = {"computed values cannot be held to what is declared for " +
                    QuotedFew(PatternsOf(unchecked))}};
}

}  // namespace shardcheck
