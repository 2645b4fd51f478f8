#include "harness/checkpoint/rearranged/board.h"

#include <algorithm>
#include <atomic>

#include "harness/checkpoint/rearranged/kernels.h"
#include "harness/checkpoint/rearranged/tiles.h"
#include "harness/core/base/parallel.h"

namespace shardcheck::rearranged {
namespace {

// Two tiles of the least size stay in a core's cache. A transposition needs larger ones, or one
// side would be read in tiny runs, and all workers' tiles share a budget.
int64_t TileElements(const Piece& piece, const Item& actual, const Item& expected) {
  constexpr int64_t kTileBytesMin = int64_t{256} << 10;
  constexpr int64_t kBudgetBytes = int64_t{64} << 20;
  int64_t bytes = kTileBytesMin;
  for (const Item* item : {&actual, &expected})
    bytes = std::max(bytes, item->values().BlockElements() * item->values().width());
  if (piece.is_transposed()) bytes = std::max(bytes, kBudgetBytes / std::max(2, WorkerCount()));
  return bytes / std::max(actual.values().width(), expected.values().width());
}

bool IsCopy(const Piece& tile, const Item& actual, const Item& expected,
            std::array<TileReader, 2>& readers) {
  const std::string_view have = readers[kActual].Read(actual, tile, kActual, actual.dtype());
  const std::string_view want = readers[kExpected].Read(expected, tile, kExpected, actual.dtype());
  const bool rows = tile.slicing[kActual].is_rows();
  if (rows == tile.slicing[kExpected].is_rows()) return have == want;
  return IsTranspose(have.data(), want.data(), CountOf(rows ? tile.lines : tile.places),
                     CountOf(rows ? tile.places : tile.lines), actual.values().width());
}

}  // namespace

Board::Board(const std::array<std::vector<const Entry*>, 2>& entries, OnProgress progress)
    : placements_(entries[kActual].size()),
      settled_(entries[kActual].size()),
      progress_(std::move(progress)) {
  for (const int side : {kActual, kExpected}) {
    std::vector<Item>& items = items_[side];
    for (const Entry* entry : entries[side]) items.emplace_back(*entry);
    std::ranges::sort(items, {},
                      [](const Item& one) { return std::tie(one.name.numbers, one.key()); });
    ParallelFor(std::ssize(items), [&](int64_t i, int /*worker*/) {
      constexpr int64_t kGlance = 64;
      Item& item = items[i];
      const auto is_uniform = [&](int64_t count) {
        return OnlyValue(item, Piece::Flat({}, {item.size(), item.size()}, {{{0, 0}, count}}),
                         item.dtype());
      };
      item.constant =
          item.size() > 1 && is_uniform(std::min(item.size(), kGlance)) && is_uniform(item.size());
    });
  }
}

std::vector<std::vector<const Piece*>> Board::PiecesByTensor(int side) const {
  std::vector<std::vector<const Piece*>> pieces(items_[side].size());
  for (const Placement& placement : placements_) {
    for (const Piece& piece : placement) pieces[piece.tensor[side]].push_back(&piece);
  }
  return pieces;
}

std::vector<const Piece*> Board::Pieces() const {
  std::vector<const Piece*> pieces;
  for (const Placement& placement : placements_) {
    for (const Piece& piece : placement) pieces.push_back(&piece);
  }
  return pieces;
}

std::vector<int> Board::OpenSources() const {
  std::vector<std::vector<const Piece*>> pieces = PiecesByTensor(kExpected);
  std::vector<int> open;
  for (int i = 0; i < count(kExpected); ++i) {
    std::erase_if(pieces[i], [&](const Piece* piece) { return !settled_[piece->tensor[kActual]]; });
    if (!RestOf(pieces[i], kExpected, i, items_[kExpected][i].size()).empty()) open.push_back(i);
  }
  return open;
}

void Board::Report(std::string_view activity, int64_t done, int64_t total) const {
  if (progress_) progress_(activity, done, total);
}

std::vector<bool> Board::Verify(const std::vector<const Piece*>& pieces) const {
  // A worker takes a few neighbouring tiles at once, so that the system reads ahead for it.
  constexpr int64_t kTaskElements = int64_t{2} << 20;
  struct Task {
    size_t piece;
    TileShape tile;
    TileShape shape;
    int64_t line = 0;
    int64_t place = 0;
  };
  std::vector<Task> tasks;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Piece& piece = *pieces[i];
    const int64_t elements = TileElements(piece, ItemOf(piece, kActual), ItemOf(piece, kExpected));
    Task task = {i, ShapeOfTiles(piece, elements),
                 ShapeOfTiles(piece, elements * std::max<int64_t>(1, kTaskElements / elements))};
    const TileShape all = {CountOf(piece.lines), CountOf(piece.places)};
    for (; task.line < all.lines; task.line += task.shape.lines) {
      for (task.place = 0; task.place < all.places; task.place += task.shape.places)
        tasks.push_back(task);
    }
  }
  std::vector<std::atomic<bool>> refuted(pieces.size());
  std::vector<std::array<TileReader, 2>> readers(WorkerCount());
  ParallelFor(std::ssize(tasks), [&](int64_t at, int worker) {
    const Task& task = tasks[at];
    if (refuted[task.piece]) return;
    if (worker == 0) Report("comparing", at, std::ssize(tasks));
    const Piece& piece = *pieces[task.piece];
    const Piece part = {piece.tensor, piece.slicing,
                        Slice(piece.lines, task.line, task.shape.lines),
                        Slice(piece.places, task.place, task.shape.places)};
    const auto is_copy = [&](const Piece& tile, int64_t /*line*/, int64_t /*place*/) {
      return IsCopy(tile, ItemOf(piece, kActual), ItemOf(piece, kExpected), readers[worker]);
    };
    if (!EveryTile(part, task.tile, is_copy)) refuted[task.piece] = true;
  });
  std::vector<bool> holds(refuted.begin(), refuted.end());
  holds.flip();
  return holds;
}

std::vector<bool> Board::Verify(const std::vector<Placement>& placements) const {
  std::vector<const Piece*> pieces;
  for (const Placement& placement : placements) {
    for (const Piece& piece : placement) pieces.push_back(&piece);
  }
  const std::vector<bool> each = Verify(pieces);
  std::vector<bool> holds;
  auto next = each.begin();
  for (const Placement& placement : placements) {
    const auto first = std::exchange(next, next + std::ssize(placement));
    holds.push_back(!placement.empty() && std::find(first, next, false) == next);
  }
  return holds;
}

bool Board::Settles(const Placement& placement) const {
  const Item& item = ItemOf(placement.front(), kActual);
  std::vector<const Piece*> pieces;
  for (const Piece& piece : placement) pieces.push_back(&piece);
  const std::string zero(item.values().width(), '\0');
  return std::ranges::all_of(RestOf(pieces, kActual, 0, item.size()), [&](const Piece& rest) {
    return OnlyValue(item, rest, item.dtype()) == zero;
  });
}

void Board::Place(Placement verified) {
  const int actual = verified.front().tensor[kActual];
  std::ranges::sort(verified, {}, [](const Piece& piece) { return piece.First(kActual); });
  settled_[actual] = Settles(verified);
  placements_[actual] = std::move(verified);
}

void Board::Offer(std::vector<Placement> proposals) {
  const auto adds_nothing = [&](const Placement& one) {
    return one.empty() || CountOf(one) <= CountOf(placements_[one[0].tensor[kActual]]);
  };
  std::erase_if(proposals, adds_nothing);
  const std::vector<bool> holds = Verify(proposals);
  for (size_t i = 0; i < proposals.size(); ++i) {
    if (holds[i] && !adds_nothing(proposals[i])) Place(std::move(proposals[i]));
  }
}

}  // namespace shardcheck::rearranged
