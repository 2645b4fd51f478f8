#include "harness/checkpoint/rearranged/describe.h"

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/trace/rules.h"

namespace shardcheck::rearranged {
namespace {

constexpr size_t kRulesOfAPieceMax = 8;

// Pieces whose order no rule gives, by their two kinds of tensor.
Names DescribeUnruly(const std::vector<const Piece*>& pieces, const Board& board) {
  const auto kinds = [&](const Piece* piece) {
    return std::pair(board.ItemOf(*piece, kActual).pattern,
                     board.ItemOf(*piece, kExpected).pattern);
  };
  Names rules;
  for (const std::vector<const Piece*>& group : GroupBy(pieces, kinds)) {
    const Piece& first = *group[0];
    const auto name = [&](int side) {
      const bool is_one = std::ranges::all_of(
          group, [&](const Piece* piece) { return piece->tensor[side] == first.tensor[side]; });
      return is_one ? board.ItemOf(first, side).key() : board.ItemOf(first, side).pattern;
    };
    const bool rows = first.slicing[kExpected].is_rows();
    const bool lines_move = first.lines.size() > 1;
    const bool places_move = first.places.size() > 1;
    const char* what = first.slicing[kExpected].lines() == 1 ? "elements"
                       : lines_move && places_move           ? "rows and columns"
                       : lines_move == rows                  ? "rows"
                                                             : "columns";
    rules.push_back(fmt::format(
        "{} = {} of {}, in an order that no short rule gives ({})", name(kActual), what,
        name(kExpected),
        rows == first.slicing[kActual].is_rows() ? "permuted" : "permuted, transposed"));
  }
  return rules;
}

}  // namespace

Names DescribePieces(const std::vector<const Piece*>& pieces,
                     const std::vector<Leftover>& leftovers, const Board& board) {
  std::map<int, std::vector<const Piece*>> by_tensor;
  for (const Piece* piece : pieces) by_tensor[piece->tensor[kActual]].push_back(piece);
  std::multimap<int, const Leftover*> fills;
  for (const Leftover& one : leftovers) {
    if (one.side != kActual || one.excuse == Leftover::Excuse::kNone) continue;
    fills.emplace(one.tensor(), &one);
    by_tensor.try_emplace(one.tensor());
  }
  TraceMap map = {.world = 0};
  std::map<int, int> positions;
  std::vector<const Piece*> unruly;
  for (const auto& [actual, own] : by_tensor) {
    MappedTensor& tensor = map.tensors.emplace_back();
    const Item& item = board.items(kActual)[actual];
    tensor.held.key = item.key();
    tensor.held.shape = tensor.held.local_shape = item.shape();
    for (const Piece* piece : own) {
      const Item& source = board.ItemOf(*piece, kExpected);
      const auto [position, is_new] =
          positions.try_emplace(piece->tensor[kExpected], map.sources.size());
      if (is_new) map.sources.push_back({.key = source.key(), .shape = source.shape()});
      std::vector<Lattice> lattices = Fold(*piece, kRulesOfAPieceMax);
      if (lattices.empty()) unruly.push_back(piece);
      for (Lattice& where : lattices)
        tensor.patches.push_back({{.source = position->second}, std::move(where)});
    }
    for (auto [fill, end] = fills.equal_range(actual); fill != end; ++fill) {
      const Fate fate = fill->second->value == "0" ? Fate::kZero : Fate::kConstant;
      for (Lattice& where : Fold(fill->second->region, kRulesOfAPieceMax))
        tensor.patches.push_back({{.fate = fate}, std::move(where)});
    }
  }
  Names rules = DescribeRules(map, [](const MappedTensor& /*tensor*/) { return true; });
  std::ranges::move(DescribeUnruly(unruly, board), std::back_inserter(rules));
  return rules;
}

std::string DescribeRegions(const std::vector<const Leftover*>& leftovers, const Board& board) {
  std::vector<TensorPart> parts;
  Names scattered;
  for (const Leftover* one : leftovers) {
    const Item& item = board.items(one->side)[one->tensor()];
    std::vector<Lattice> lattices = Fold(one->region, kRulesOfAPieceMax);
    for (Lattice& where : lattices)
      parts.push_back({-1, item.key(), item.shape(), std::move(where)});
    if (!lattices.empty()) continue;
    scattered.push_back(fmt::format("{} of {}, from {} on", Counted(one->region.size(), "element"),
                                    item.key(),
                                    Describe(Unravel(one->region.First(0), item.shape()))));
  }
  Names texts = parts.empty() ? Names() : DescribeParts(parts, 1);
  texts.insert(texts.end(), scattered.begin(), scattered.end());
  return JoinFew(std::move(texts));
}

std::string JoinFew(Names texts) {
  constexpr size_t kShownMax = 4;
  if (texts.size() > kShownMax + 1) {
    texts[kShownMax] = fmt::format("and {} more", texts.size() - kShownMax);
    texts.resize(kShownMax + 1);
  }
  return Join(texts, "; ");
}

}  // namespace shardcheck::rearranged
