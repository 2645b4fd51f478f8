#include "harness/core/compare/misplaced.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <unordered_map>

#include "harness/core/base/errors.h"
#include "harness/core/base/interrupt.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

// Bounds the memory for their hashes.
constexpr int64_t kSlicesMax = 1 << 19;

int64_t InnerSize(const Shape& shape, size_t dim) {
  return ElementCount(Shape(shape.begin() + static_cast<int>(dim) + 1, shape.end()));
}

std::vector<uint64_t> HashSlices(const TensorSource& source, size_t dim) {
  constexpr int64_t kBlockElements = 1 << 16;
  const int64_t inner = InnerSize(source.shape(), dim);
  std::vector<uint64_t> hashes(source.shape()[dim]);
  // A block is whole runs of a slice, or part of one; equal slices are cut alike.
  const int64_t piece = std::min(inner, kBlockElements);
  for (int64_t start = 0; start < source.size();) {
    ThrowIfInterrupted();
    const int64_t count = inner > piece
                              ? std::min(piece, inner - start % inner)
                              : std::min(kBlockElements / inner * inner, source.size() - start);
    const Tensor block = source.Read(start, count);
    size_t slice = start / inner % hashes.size();
    const size_t piece_bytes = piece * source.width();
    for (std::string_view rest = block.bytes(); !rest.empty();) {
      const std::string_view run = rest.substr(0, piece_bytes);
      hashes[slice] = (hashes[slice] ^ hashes[slice] >> 29) * 0x9E3779B97F4A7C15 +
                      std::hash<std::string_view>()(run);
      rest.remove_prefix(run.size());
      if (++slice == hashes.size()) slice = 0;
    }
    start += count;
  }
  return hashes;
}

// The wrong slices' own indices, and the indices of the slices that they hold.
struct Moves {
  std::vector<int64_t> owed;
  std::vector<int64_t> held;
};

// `owed` is empty where `actual` should be all of `whole`.
std::optional<Moves> MatchSlices(const TensorSource& whole, const Indices& owed,
                                 const TensorSource& actual, size_t dim) {
  const std::vector<uint64_t> origins = HashSlices(whole, dim);
  std::vector<std::pair<uint64_t, int64_t>> sorted;
  sorted.reserve(origins.size());
  for (const uint64_t hash : origins) sorted.emplace_back(hash, sorted.size());
  std::sort(sorted.begin(), sorted.end());
  Moves moves;
  const std::vector<uint64_t> slices = HashSlices(actual, dim);
  for (int64_t i = 0; i < std::ssize(slices); ++i) {
    const int64_t index = owed.empty() ? i : owed[i];
    if (slices[i] == origins[index]) continue;
    const auto origin =
        std::lower_bound(sorted.begin(), sorted.end(), std::pair(slices[i], int64_t{0}));
    if (origin == sorted.end() || origin->first != slices[i]) return std::nullopt;
    moves.owed.push_back(index);
    moves.held.push_back(origin->second);
  }
  return moves;
}

// Reading a few values of every slice takes a system call for each. Where a share of the slices
// holds other slices' values, random draws of 4 * sqrt(slices / share) from each side have 16 such
// pairs on average, or the draws of `actual` repeat each other. Finding neither rules the guess
// out, but for one time in ten million.
bool MayHaveMoved(const TensorSource& whole, const TensorSource& actual, double share) {
  const int64_t slices = whole.shape()[0];
  const int64_t length = whole.shape()[1];
  const auto draws = static_cast<int64_t>(4 * std::sqrt(static_cast<double>(slices) / share));
  if (4 * draws > slices) return true;
  std::minstd_rand random;
  std::unordered_map<std::string, int64_t> seen;
  for (const TensorSource* side : {&actual, &whole}) {
    for (int64_t draw = 0; draw < draws; ++draw) {
      const auto slice = static_cast<int64_t>(random() % slices);
      const auto found = seen.emplace(side->Read(slice * length, length).bytes(), slice).first;
      if (found->second != slice) return true;
    }
  }
  return false;
}

std::optional<Moves> FindMoves(const TensorSource& whole, const Indices& owed,
                               const TensorSource& actual, size_t dim, const Errors& errors) {
  const int64_t first = errors.first;
  // A long run of narrow values contains every value, so single elements would match by chance.
  constexpr int64_t kDistinctElements = 512;
  const int64_t slices = whole.shape()[dim];
  const int64_t slice_bytes = whole.size() / slices * whole.width();
  if (slices < 2 || slices > kSlicesMax || (slice_bytes < 8 && slices > kSlicesMax / 16) ||
      (slice_bytes < 4 && slices > kDistinctElements)) {
    return std::nullopt;
  }
  // A few values of each slice, beside the wrong one, rule most guesses out without a whole pass.
  const int64_t inner = InnerSize(actual.shape(), dim);
  const int64_t outer = first / inner / actual.shape()[dim];
  const auto sample = [&](const TensorSource& source) {
    const int64_t count = source.shape()[dim];
    return source.View(outer * count * inner + first % inner,
                       {{0, count, inner}, {0, std::min<int64_t>(8, inner - first % inner), 1}});
  };
  constexpr int64_t kApartBytes = 1024;
  const double share = static_cast<double>(errors.count) / static_cast<double>(actual.size());
  if (owed.empty() && inner * whole.width() >= kApartBytes &&
      !MayHaveMoved(sample(whole), sample(actual), share)) {
    return std::nullopt;
  }
  if (!MatchSlices(sample(whole), owed, sample(actual), 0)) return std::nullopt;
  return MatchSlices(whole, owed, actual, dim);
}

std::string DescribeMoves(Moves moves, std::string_view noun, std::string_view where) {
  std::string text = fmt::format("should hold {}{}, but holds {}", Numbered(noun, moves.owed),
                                 where, Numbered(noun, moves.held));
  std::sort(moves.owed.begin(), moves.owed.end());
  std::sort(moves.held.begin(), moves.held.end());
  return moves.owed == moves.held ? text + " (permuted)" : text;
}

// The shards of a flat parameter need not end where rows do.
MaybeCause MisplacedParts(const Mismatch& mismatch) {
  constexpr int64_t kPartsMax = 64;
  constexpr int64_t kPartElementsMin = 8;
  const int64_t size = mismatch.actual.size();
  const int64_t most = std::max(
      {kPartsMax, std::ssize(mismatch.actual.chunks()), std::ssize(mismatch.expected.chunks())});
  for (int64_t parts = 2; parts <= std::min(most, size / kPartElementsMin); ++parts) {
    if (size % parts != 0) continue;
    const std::vector<Extent> extents = RowMajor({parts, size / parts});
    if (const auto moves = FindMoves(mismatch.expected.View(0, extents), {},
                                     mismatch.actual.View(0, extents), 0, mismatch.errors)) {
      return DescribeMoves(*moves, "shard", fmt::format(" of {} equal flat shards", parts));
    }
  }
  return std::nullopt;
}

}  // namespace

MaybeCause FindMisplacement(const Mismatch& mismatch) {
  const TensorSource& actual = mismatch.actual;
  if (actual.dtype() == DType::kBool || actual.dtype() != mismatch.expected.dtype()) return {};
  const size_t dims = actual.shape().size();
  for (size_t dim = 0; dim < dims; ++dim) {
    const Band band = mismatch.band ? mismatch.band(dim) : Band{mismatch.expected};
    const auto moves = FindMoves(band.values, band.owed, actual, dim, mismatch.errors);
    if (!moves) continue;
    if (dims == 1) return DescribeMoves(*moves, "element", "");
    if (dim == 0 || dims == 2) return DescribeMoves(*moves, dim == 0 ? "row" : "column", "");
    return DescribeMoves(*moves, "slice", fmt::format(" of dimension {}", dim));
  }
  return mismatch.band ? std::nullopt : MisplacedParts(mismatch);
}

}  // namespace shardcheck
