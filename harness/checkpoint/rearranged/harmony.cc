#include <algorithm>
#include <set>

#include "harness/checkpoint/rearranged/search.h"

namespace shardcheck::rearranged {
namespace {

// A tensor's sources, in an order that the same tensor of another layer shares.
std::vector<int> OrderedSources(int actual, const Board& board) {
  std::set<std::pair<std::string_view, int>> ordered;
  for (const Piece& piece : board.placement(actual))
    ordered.emplace(board.ItemOf(piece, kExpected).pattern, piece.tensor[kExpected]);
  std::vector<int> sources;
  for (const auto& [pattern, source] : ordered) sources.push_back(source);
  return sources;
}

// The placement of `model`, for `actual` and its own sources.
Placement Transplant(int model, int actual, const Board& board) {
  const std::vector<int> theirs = OrderedSources(model, board);
  const std::vector<int> ours = OrderedSources(actual, board);
  Placement placement = board.placement(model);
  const bool guessed = std::ranges::any_of(board.placement(actual), &Piece::guessed);
  for (Piece& piece : placement) {
    piece.tensor = {actual,
                    ours[std::ranges::find(theirs, piece.tensor[kExpected]) - theirs.begin()]};
    piece.guessed = guessed;
  }
  return placement;
}

bool AreSame(const Placement& a, const Placement& b) {
  return std::ranges::equal(a, b, [](const Piece& x, const Piece& y) {
    return std::tie(x.tensor, x.slicing, x.lines, x.places) ==
           std::tie(y.tensor, y.slicing, y.lines, y.places);
  });
}

// One tensor for each of the first few placements, the commonest and then the simplest first.
std::vector<int> ModelsAmong(const std::vector<int>& like, const Board& board) {
  constexpr size_t kWaysMax = 64;
  constexpr size_t kModelsMax = 4;
  constexpr size_t kLatticesMax = 64;
  std::vector<std::vector<int>> ways;
  for (const int actual : like) {
    const auto way = std::ranges::find_if(ways, [&](const std::vector<int>& one) {
      return AreSame(Transplant(one[0], actual, board), board.placement(actual));
    });
    if (way != ways.end()) {
      way->push_back(actual);
    } else if (ways.size() < kWaysMax) {
      ways.push_back({actual});
    }
  }
  if (ways.size() < 2) return {};
  std::set<std::tuple<int64_t, size_t, int>> ranked;
  for (const std::vector<int>& way : ways) {
    size_t lattices = 0;
    for (const Piece& piece : board.placement(way[0])) {
      const size_t own = Fold(piece, kLatticesMax).size();
      lattices += own > 0 ? own : kLatticesMax;
    }
    ranked.emplace(-std::ssize(way), lattices, way[0]);
  }
  std::vector<int> models;
  for (const auto& entry : ranked) models.push_back(std::get<2>(entry));
  models.resize(std::min(models.size(), kModelsMax));
  return models;
}

void HarmoniseLike(const std::vector<int>& like, Board& board) {
  std::vector<Placement> best;
  size_t fewest_misfits = like.size();
  for (const int model : ModelsAmong(like, board)) {
    std::vector<Placement> changes;
    for (const int actual : like) {
      Placement placement = Transplant(model, actual, board);
      if (!AreSame(placement, board.placement(actual))) changes.push_back(std::move(placement));
    }
    const std::vector<bool> holds = board.Verify(changes);
    size_t at = 0;
    const size_t misfits = std::erase_if(
        changes, [&](const Placement& change) { return !holds[at++] || !board.Settles(change); });
    if (misfits < fewest_misfits) {
      best = std::move(changes);
      fewest_misfits = misfits;
    }
    if (misfits == 0) break;
  }
  for (Placement& placement : best) board.Place(std::move(placement));
}

}  // namespace

void Harmonise(Board& board) {
  std::vector<int> settled;
  for (int actual = 0; actual < board.count(kActual); ++actual) {
    if (board.IsSettled(actual)) settled.push_back(actual);
  }
  // Each takes as many elements of like sources, so that no change gives up any.
  const auto kind_of = [&](int actual, bool with_numbers) {
    std::multiset<std::tuple<std::string_view, Shape, int64_t>> sources;
    for (const Piece& piece : board.placement(actual)) {
      const Item& source = board.ItemOf(piece, kExpected);
      sources.emplace(source.pattern, source.shape(), piece.size());
    }
    const Item& item = board.items(kActual)[actual];
    return std::tuple(item.pattern, with_numbers ? KeyBut(item, 0).second : Coordinates(),
                      item.shape(), sources, OrderedSources(actual, board).size());
  };
  for (const bool with_numbers : {true, false}) {
    for (const std::vector<int>& like :
         GroupBy(settled, [&](int actual) { return kind_of(actual, with_numbers); })) {
      // Tensors that share a source must keep their own parts of it.
      std::set<int> sources;
      bool share = false;
      for (const int actual : like) {
        for (const int source : OrderedSources(actual, board))
          share |= !sources.insert(source).second;
      }
      if (!share && like.size() > 1) HarmoniseLike(like, board);
    }
  }
}

}  // namespace shardcheck::rearranged
