#include <algorithm>

#include "harness/checkpoint/rearranged/casts.h"
#include "harness/checkpoint/rearranged/search.h"
#include "harness/checkpoint/rearranged/tiles.h"
#include "harness/core/base/interrupt.h"
#include "harness/core/base/parallel.h"
#include "harness/core/tensor/values.h"

namespace shardcheck::rearranged {
namespace {

// Tensors that seem equal, on each side.
using Lookalikes = std::array<std::vector<int>, 2>;
using Hash = uint64_t (*)(const Item&, DType);

uint64_t DigestOf(const Item& item, DType dtype) {
  constexpr int64_t kBlockElements = 1 << 17;
  uint64_t digest = SampleOf(item, dtype);
  TileReader reader;
  for (int64_t start = 0; start < item.size() && !item.constant; start += kBlockElements) {
    ThrowIfInterrupted();
    const int64_t count = std::min(kBlockElements, item.size() - start);
    digest =
        Scramble(digest ^ std::hash<std::string_view>()(reader.Read(item, start, count, dtype)));
  }
  return digest;
}

// The rows of ACTUAL's matrices, or the columns of EXPECTED's.
Slicing TransposedLines(const Item& item, int side) {
  const Shape dims = item.Dims();
  const int64_t rows = dims.rbegin()[1];
  const int64_t columns = dims.back();
  if (side == kActual) return {item.size() / columns, columns, 1};
  return {item.size() / (rows * columns), rows, columns};
}

template <int kSide>
uint64_t SampleOfLines(const Item& item, DType dtype) {
  constexpr uint64_t kSamples = 16;
  const Slicing slicing = TransposedLines(item, kSide);
  uint64_t hash = Scramble(slicing.lines()) + slicing.length;
  for (uint64_t i = 1; i <= kSamples; ++i) {
    const auto at = static_cast<int64_t>(Scramble(i) % item.size());
    const int64_t position =
        slicing.Start(at / slicing.length) + at % slicing.length * slicing.inner;
    hash = MixSeed(hash, ReadAs(item, dtype, position, 1));
  }
  return hash;
}

// Those with tensors on both sides.
std::vector<Lookalikes> SortByHash(const Round& round, const std::array<Hash, 2>& hash_of,
                                   const Board& board) {
  std::map<uint64_t, Lookalikes> classes;
  for (const int side : {kActual, kExpected}) {
    const std::vector<int>& tensors = round.tensors[side];
    std::vector<uint64_t> hashes(tensors.size());
    ParallelFor(std::ssize(tensors), [&](int64_t i, int /*worker*/) {
      hashes[i] = hash_of[side](board.items(side)[tensors[i]], round.dtype);
    });
    for (size_t i = 0; i < tensors.size(); ++i) classes[hashes[i]][side].push_back(tensors[i]);
  }
  std::vector<Lookalikes> found;
  for (auto& [hash, tensors] : classes) {
    if (!tensors[kActual].empty() && !tensors[kExpected].empty())
      found.push_back(std::move(tensors));
  }
  return found;
}

// Equal tensors pair in the order of their keys' numbers, and then by their names.
void PairEquals(const Lookalikes& equals, const Board& board, std::vector<Placement>& proposals) {
  constexpr size_t kWeighedMax = 64;
  const std::vector<int>& actuals = equals[kActual];
  const std::vector<int>& sources = equals[kExpected];
  const std::vector<Item>& expected = board.items(kExpected);
  // Constants are not placed by a guess. They are counted in the end.
  if (expected[sources[0]].constant && actuals.size() + sources.size() > 2) return;
  std::vector<int> unused;
  for (const int actual : actuals) {
    const Item& item = board.items(kActual)[actual];
    if (unused.empty()) unused.assign(sources.rbegin(), sources.rend());
    const auto merit = [&](int source) {
      const Coordinates& numbers = expected[source].name.numbers;
      const bool is_due = numbers == expected[unused.back()].name.numbers;
      return std::tuple(actuals.size() < sources.size() && numbers == item.name.numbers, is_due,
                        expected[source].key() == item.key(),
                        expected[source].shape() == item.shape(),
                        is_due ? Likeness(item.key(), expected[source].key()) : 0);
    };
    const auto weighed = static_cast<int64_t>(std::min(unused.size(), kWeighedMax));
    const auto best =
        std::ranges::max_element(unused.rbegin(), unused.rbegin() + weighed, {}, merit);
    Piece piece = Piece::Flat({actual, *best}, {item.size(), item.size()}, {{{0, 0}, item.size()}});
    piece.guessed = sources.size() > 1;
    if (expected[*best].size() == item.size()) proposals.push_back({piece});
    unused.erase(std::next(best).base());
  }
}

}  // namespace

uint64_t SampleOf(const Item& item, DType dtype) {
  // The windows start at odd fractions, since a permutation by heads keeps the round ones.
  constexpr int64_t kWindow = 16;
  const int64_t count = std::min(kWindow, item.size());
  uint64_t hash = 2 * item.size() + (item.constant ? 1 : 0);
  for (const double fraction : {0.137, 0.531, 0.871}) {
    const auto start = static_cast<int64_t>(fraction * static_cast<double>(item.size() - count));
    hash = MixSeed(hash, ReadAs(item, dtype, start, count));
  }
  return hash;
}

void PlaceWholeTensors(const Round& round, Board& board) {
  std::vector<Placement> proposals;
  Round unclear = {.dtype = round.dtype};
  for (const Lookalikes& tensors : SortByHash(round, {SampleOf, SampleOf}, board)) {
    if (tensors[kExpected].size() == 1) {
      PairEquals(tensors, board, proposals);
      continue;
    }
    for (const int side : {kActual, kExpected})
      std::ranges::copy(tensors[side], std::back_inserter(unclear.tensors[side]));
  }
  for (const Lookalikes& tensors : SortByHash(unclear, {DigestOf, DigestOf}, board))
    PairEquals(tensors, board, proposals);
  board.Offer(std::move(proposals));
}

void PlaceTransposes(const Round& round, Board& board) {
  constexpr int64_t kElementsMin = 1 << 16;
  Round large = round;
  for (const int side : {kActual, kExpected}) {
    std::erase_if(large.tensors[side], [&](int i) {
      const Item& item = board.items(side)[i];
      return item.size() < kElementsMin || item.Dims().size() < 2;
    });
  }
  std::vector<Placement> proposals;
  for (const auto& [actuals, sources] :
       SortByHash(large, {SampleOfLines<kActual>, SampleOfLines<kExpected>}, board)) {
    if (actuals.size() + sources.size() > 2) continue;
    const Slicing rows = TransposedLines(board.items(kActual)[actuals[0]], kActual);
    const Slicing columns = TransposedLines(board.items(kExpected)[sources[0]], kExpected);
    if (rows.lines() != columns.lines() || rows.length != columns.length) continue;
    proposals.push_back({{{actuals[0], sources[0]},
                          {rows, columns},
                          {{{0, 0}, rows.lines()}},
                          {{{0, 0}, rows.length}}}});
  }
  board.Offer(std::move(proposals));
}

}  // namespace shardcheck::rearranged
