#include <algorithm>
#include <set>

#include "harness/checkpoint/rearranged/casts.h"
#include "harness/checkpoint/rearranged/describe.h"
#include "harness/checkpoint/rearranged/judges.h"
#include "harness/checkpoint/rearranged/search.h"
#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"

namespace shardcheck::rearranged {
namespace {

using Pieces = std::vector<const Piece*>;
using Tensors = std::vector<int>;

// Of the order in which a piece has its elements, wherever it starts.
uint64_t HashArrangement(const Piece& piece) {
  uint64_t hash = (piece.slicing[0].is_rows() ? 1 : 0) + (piece.slicing[1].is_rows() ? 2 : 0);
  for (const Runs* runs : {&piece.lines, &piece.places}) {
    const std::array lowest = {LowestOf(*runs, 0), LowestOf(*runs, 1)};
    for (const auto& [start, count] : *runs)
      hash =
          Scramble(Scramble(Scramble(hash + start[0] - lowest[0]) + start[1] - lowest[1]) + count);
    hash = Scramble(hash);
  }
  return hash;
}

// The piece's lines, or its places if it is one line. A last row that only repeats the one before
// is left out, as Megatron pads a vocabulary so.
Runs UnpaddedRuns(const Piece& piece, const Item& actual) {
  Runs runs = piece.slicing[kActual].lines() == 1 ? piece.places : piece.lines;
  while (actual.Dims().size() <= 2 && runs.size() > 1 && runs.back().count == 1 &&
         runs.back().start[1] == runs.end()[-2].start[1] + runs.end()[-2].count - 1)
    runs.pop_back();
  return runs;
}

// Whether some numbers of EXPECTED's side occur more often than others do.
bool CopiesUnequally(const Runs& runs) {
  std::vector<std::pair<int64_t, int>> edges;
  for (const Run& run : runs)
    edges.insert(edges.end(), {{run.start[1], 1}, {run.start[1] + run.count, -1}});
  std::ranges::sort(edges);
  std::set<int> depths;
  for (int i = 0, depth = 0; i + 1 < std::ssize(edges); ++i) {
    depth += edges[i].second;
    if (depth > 0 && edges[i + 1].first > edges[i].first) depths.insert(depth);
  }
  return depths.size() > 1;
}

std::string ConstantOf(const Item& item) {
  return SpellValue(ReadAs(item, item.dtype(), 0, 1), *item.type());
}

class RegularityJudge {
 public:
  RegularityJudge(const std::vector<Leftover>& leftovers, const Board& board,
                  CheckpointResult& result)
      : board_(board),
        actual_(board.items(kActual)),
        expected_(board.items(kExpected)),
        by_source_(board.PiecesByTensor(kExpected)),
        result_(result),
        pieces_(board.Pieces()) {
    for (const Leftover& one : leftovers) {
      if (one.excuse == Leftover::Excuse::kNone) faulty_[one.side].insert(one.tensor());
    }
    for (const Item& item : actual_)
      numbers_max_ = std::max(numbers_max_, item.name.numbers.size());
  }

  void Judge() {
    FindUnequalSources();
    FindDisorder();
    FindOddPieces();
    FindPartlyTransposed();
    for (size_t position = 0; position < numbers_max_; ++position) FindOddTensors(position);
    FindUnequalLines();
    FindOddConstants();
    const auto apart = FindBiasesApart(board_);
    for (const auto& like : GroupBy(apart, [&](auto& pair) { return actual_[pair[0]].pattern; })) {
      Tensors biases;
      for (const auto& [bias, weight] : like) {
        if (IsSound(bias) && IsSound(weight)) biases.push_back(bias);
      }
      Accuse(Code::kBiasApart, PiecesOf(biases), "a bias does not follow its weight's rows",
             PiecesOf({like[0][1]}));
    }
  }

 private:
  bool IsSound(int actual) const {
    return !faulty_[kActual].contains(actual) &&
           std::ranges::none_of(board_.placement(actual), [&](const Piece& piece) {
             return faulty_[kExpected].contains(piece.tensor[kExpected]);
           });
  }

  Pieces PiecesOf(const Tensors& actuals) const {
    Pieces pieces;
    for (const int actual : actuals) {
      for (const Piece& piece : board_.placement(actual)) pieces.push_back(&piece);
    }
    return pieces;
  }

  // Each tensor is accused once, since its first fault explains the rest.
  void Accuse(Code code, Pieces odd, const std::string& why, const Pieces& usual = {}) {
    std::erase_if(odd,
                  [&](auto* piece) { return faulty_[kActual].contains(piece->tensor[kActual]); });
    if (odd.empty()) return;
    KeyFinding finding = {code, {}, why + ": " + JoinFew(DescribePieces(odd, {}, board_))};
    if (!usual.empty())
      finding.message += ", whereas " + JoinFew(DescribePieces(usual, {}, board_));
    std::set<std::string_view> named;
    for (const int side : {kActual, kExpected}) {
      for (const Piece* piece : odd) {
        const std::string& key = board_.ItemOf(*piece, side).key();
        if (named.insert(key).second) finding.keys.push_back(key);
        faulty_[kActual].insert(piece->tensor[kActual]);
      }
    }
    result_.findings.push_back(std::move(finding));
  }

  // The first member of the largest group, and all the members of the others.
  template <typename Value>
  static std::pair<Value, std::vector<Value>> UsualAndOdd(std::vector<std::vector<Value>> ways) {
    const auto most = std::ranges::max_element(ways, {}, &std::vector<Value>::size);
    std::pair<Value, std::vector<Value>> found = {most->front(), {}};
    ways.erase(most);
    for (const auto& way : ways) found.second.insert(found.second.end(), way.begin(), way.end());
    return found;
  }

  // Like tensors of EXPECTED have equally many copies.
  void FindUnequalSources() {
    Tensors used;
    for (int i = 0; i < board_.count(kExpected); ++i) {
      if (!by_source_[i].empty() && !faulty_[kExpected].contains(i)) used.push_back(i);
    }
    const auto copied = [&](int source) {
      int64_t count = 0;
      for (const Piece* piece : by_source_[source]) count += piece->size();
      return std::max(count, expected_[source].size());
    };
    const auto kind = [&](int i) { return std::pair(expected_[i].pattern, expected_[i].shape()); };
    for (const Tensors& like : GroupBy(used, kind)) {
      Pieces holders;
      Names keys;
      const int64_t least = copied(std::ranges::min(like, {}, copied));
      for (const int source : like) {
        if (copied(source) == least) continue;
        keys.push_back(expected_[source].key());
        holders.insert(holders.end(), by_source_[source].begin(), by_source_[source].end());
      }
      Accuse(Code::kUnequalCopies, holders,
             fmt::format("ACTUAL has more copies of {} than of like tensors", QuotedFew(keys)));
    }
  }

  // The lines of one tensor have equally many. The K and V rows of each layer's matrix may have
  // more.
  void FindUnequalLines() {
    const auto use = [&](const Piece* piece) {
      return std::tuple(piece->tensor[kExpected], piece->slicing[kExpected],
                        actual_[piece->tensor[kActual]].pattern);
    };
    Pieces unequal;
    for (const Pieces& uses : GroupBy(pieces_, use)) {
      Runs runs;
      for (const Piece* piece : uses)
        std::ranges::copy(UnpaddedRuns(*piece, board_.ItemOf(*piece, kActual)),
                          std::back_inserter(runs));
      if (IsSound(uses.back()->tensor[kActual]) && CopiesUnequally(runs))
        unequal.push_back(uses.back());
    }
    for (const Pieces& like : GroupBy(unequal, [&](auto* piece) { return LinkOf(*piece); })) {
      if (like.size() > 1 && board_.ItemOf(*like[0], kExpected).Dims().size() <= 2) continue;
      Accuse(Code::kUnequalCopies, like, "part of a tensor has more copies than the rest");
    }
  }

  std::pair<std::string_view, std::string_view> LinkOf(const Piece& piece) const {
    return {board_.ItemOf(piece, kActual).pattern, board_.ItemOf(piece, kExpected).pattern};
  }

  // The pieces that are not where they would be if their origins rose. A repeat is passed over.
  Pieces Displaced(Pieces pieces) const {
    const auto origin = [&](const Piece* piece) {
      return std::pair(piece->tensor[kExpected], piece->First(kExpected));
    };
    std::set<std::pair<int, int64_t>> seen;
    std::erase_if(pieces, [&](const Piece* piece) { return !seen.insert(origin(piece)).second; });
    auto due = seen.begin();
    std::erase_if(pieces, [&](const Piece* piece) { return origin(piece) == *due++; });
    return pieces;
  }

  // Along each number of ACTUAL's keys, and within each stack, the numbers of EXPECTED's keys rise.
  void FindDisorder() {
    std::set<const Piece*> displaced;
    for (Pieces link : GroupBy(pieces_, [&](auto* piece) { return LinkOf(*piece); })) {
      // Equal scalars in a vector have no order to go by.
      std::erase_if(link, [&](const Piece* piece) {
        return piece->guessed && piece->size() == 1 && board_.ItemOf(*piece, kActual).size() > 1;
      });
      Pieces firsts;
      for (const Pieces& stack :
           GroupBy(link, [](auto* piece) { return piece->tensor[kActual]; })) {
        firsts.push_back(stack[0]);
        for (const Piece* piece : Displaced(stack)) displaced.insert(piece);
      }
      for (size_t position = 0; position < numbers_max_; ++position) {
        const auto others = [&](auto* piece) {
          return KeyBut(board_.ItemOf(*piece, kActual), position);
        };
        for (const Pieces& along : GroupBy(firsts, others)) {
          for (const Piece* piece : Displaced(along)) displaced.insert(piece);
        }
      }
    }
    // Two layers that change places are one finding, and not one for each of their tensors.
    Pieces all = pieces_;
    std::erase_if(all, [&](const Piece* piece) { return !displaced.contains(piece); });
    std::map<std::string_view, std::set<Coordinates>> numbers;
    for (const Piece* piece : all)
      numbers[LinkOf(*piece).first].insert(board_.ItemOf(*piece, kActual).name.numbers);
    for (const Pieces& together :
         GroupBy(all, [&](auto* piece) { return numbers.at(LinkOf(*piece).first); }))
      Accuse(Code::kIrregularOrder, together, "numbered keys are out of order");
  }

  // Equally large parts of like tensors are arranged alike, and cast alike.
  void FindOddPieces() {
    Pieces sound = pieces_;
    std::erase_if(sound, [&](const Piece* piece) { return !IsSound(piece->tensor[kActual]); });
    const auto kind = [&](const Piece* piece) {
      const Item& source = board_.ItemOf(*piece, kExpected);
      return std::tuple(LinkOf(*piece), source.shape(), source.type(), piece->size());
    };
    const auto accuse_by = [&](const Pieces& like, const auto& way_of, const char* why) {
      const auto [usual, odd] = UsualAndOdd(GroupBy(like, way_of));
      Accuse(Code::kIrregularKeys, odd, why, {usual});
    };
    for (const Pieces& like : GroupBy(sound, kind)) {
      const auto arrangement = [&](const Piece* piece) {
        const Item& item = board_.ItemOf(*piece, kActual);
        return std::pair(HashArrangement(*piece),
                         piece->size() == item.size() ? item.Dims() : Shape());
      };
      accuse_by(like, arrangement, "like tensors are arranged in different ways");
      accuse_by(
          like, [&](auto* piece) { return board_.ItemOf(*piece, kActual).type(); },
          "like tensors are cast to different dtypes");
    }
  }

  // The matrices of a stack are all transposed, or none is.
  void FindPartlyTransposed() {
    Pieces matrices = pieces_;
    std::erase_if(matrices, [&](const Piece* piece) {
      const Shape dims = board_.ItemOf(*piece, kExpected).Dims();
      return !IsSound(piece->tensor[kActual]) || dims.size() < 3 ||
             2 * piece->size() <= dims.back() * dims.rbegin()[1];
    });
    for (const Pieces& stack : GroupBy(matrices, [](auto* piece) { return piece->tensor; })) {
      std::array<Pieces, 2> ways;
      std::array<int64_t, 2> sizes = {};
      for (const Piece* piece : stack) {
        ways[piece->is_transposed() ? 1 : 0].push_back(piece);
        sizes[piece->is_transposed() ? 1 : 0] += piece->size();
      }
      // A tensor may hold a stack in both ways.
      if (sizes[0] + sizes[1] > board_.ItemOf(*stack[0], kExpected).size()) continue;
      const int odd = sizes[1] <= sizes[0] ? 1 : 0;
      Accuse(Code::kIrregularKeys, ways[odd], "only part of a stack is transposed", ways[1 - odd]);
    }
  }

  // Among the tensors whose keys differ only by the number at `position`.
  void FindOddTensors(size_t position) {
    Tensors sound;
    for (int i = 0; i < board_.count(kActual); ++i) {
      const Placement& placement = board_.placement(i);
      if (position < actual_[i].name.numbers.size() && IsSound(i) && !placement.empty() &&
          std::ranges::none_of(placement, &Piece::guessed))
        sound.push_back(i);
    }
    const auto contents = [&](int actual) {
      std::multiset<std::tuple<std::string_view, Shape, int64_t>> sources;
      for (const Piece& piece : board_.placement(actual))
        sources.emplace(LinkOf(piece).second, board_.ItemOf(piece, kExpected).shape(),
                        piece.size());
      return sources;
    };
    for (const Tensors& like :
         GroupBy(sound, [&](int i) { return KeyBut(actual_[i], position); })) {
      const std::vector<Tensors> groups = GroupBy(like, contents);
      const int usual = std::ranges::max_element(groups, {}, &Tensors::size)->front();
      Tensors crossed;
      for (const Tensors& group : groups) {
        FindOddLayouts(group);
        std::ranges::copy_if(group, std::back_inserter(crossed),
                             [&](int actual) { return HasOtherSource(actual, usual, position); });
      }
      Accuse(Code::kIrregularKeys, PiecesOf(crossed), "like tensors come from different keys",
             PiecesOf({usual}));
    }
  }

  // Tensors with the same contents have them in the same places.
  void FindOddLayouts(const Tensors& like) {
    // Tensors that divide one source among them rightly start at different places in it.
    std::map<int, int> takers;
    bool share = false;
    for (const int actual : like) {
      for (const Piece& piece : board_.placement(actual))
        share |= takers.try_emplace(piece.tensor[kExpected], actual).first->second != actual;
    }
    const auto layout = [&](int actual) {
      std::vector<std::tuple<std::string_view, int64_t, int64_t>> starts;
      for (const Piece& piece : board_.placement(actual))
        starts.emplace_back(LinkOf(piece).second, piece.First(kActual),
                            share ? 0 : piece.First(kExpected));
      return std::pair(actual_[actual].Dims(), starts);
    };
    const auto [usual, odd] = UsualAndOdd(GroupBy(like, layout));
    Accuse(Code::kIrregularKeys, PiecesOf(odd), "like tensors have their parts in different places",
           PiecesOf({usual}));
  }

  // Whether `actual` lacks a kind of source that `usual` has, although its own layer has such a
  // source, which went elsewhere. Layers of different types have no such source.
  bool HasOtherSource(int actual, int usual, size_t position) const {
    std::set<std::string_view> usual_kinds;
    std::set<std::string_view> lacking;
    for (const Piece& piece : board_.placement(usual)) usual_kinds.insert(LinkOf(piece).second);
    lacking = usual_kinds;
    for (const Piece& piece : board_.placement(actual)) lacking.erase(LinkOf(piece).second);
    for (const Piece& piece : board_.placement(actual)) {
      if (lacking.empty() || usual_kinds.contains(LinkOf(piece).second)) continue;
      const auto numbers = [](const Item& item) -> const Coordinates& { return item.name.numbers; };
      const Item& own = board_.ItemOf(piece, kExpected);
      for (const Item& other : EqualSpan(std::span(expected_), numbers(own), numbers)) {
        const Pieces& uses = by_source_[&other - expected_.data()];
        if (lacking.contains(other.pattern) && !uses.empty() &&
            KeyBut(board_.ItemOf(*uses[0], kActual), position) != KeyBut(actual_[actual], position))
          return true;
      }
    }
    return false;
  }

  // As when one norm's ones and zeros change places.
  void FindOddConstants() {
    std::array<std::vector<std::vector<Tensors>>, 2> mixed;
    for (const int side : {kActual, kExpected}) {
      const std::vector<Item>& items = board_.items(side);
      Tensors constants;
      for (int i = 0; i < board_.count(side); ++i) {
        if (items[i].constant && (side == kExpected || IsSound(i))) constants.push_back(i);
      }
      const auto value = [&](int i) { return ConstantOf(items[i]); };
      for (const Tensors& like : GroupBy(constants, [&](int i) { return KeyBut(items[i], 0); })) {
        if (auto ways = GroupBy(like, value); ways.size() > 1)
          mixed[side].push_back(std::move(ways));
      }
    }
    if (!mixed[kExpected].empty()) return;
    for (const std::vector<Tensors>& ways : mixed[kActual]) {
      const auto [usual, odd] = UsualAndOdd(ways);
      KeyFinding finding = {Code::kIrregularKeys};
      for (const int actual : odd) finding.keys.push_back(actual_[actual].key());
      finding.message =
          fmt::format("like tensors have different constants: {} is all {}, whereas {} is all {}",
                      finding.keys[0], ConstantOf(actual_[odd[0]]), actual_[usual].key(),
                      ConstantOf(actual_[usual]));
      result_.findings.push_back(std::move(finding));
    }
  }

  const Board& board_;
  const std::vector<Item>& actual_;
  const std::vector<Item>& expected_;
  std::vector<Pieces> by_source_;
  CheckpointResult& result_;
  Pieces pieces_;
  size_t numbers_max_ = 0;
  // On each side, the tensors that a finding is about already.
  std::array<std::set<int>, 2> faulty_;
};

}  // namespace

void JudgeRegularity(const std::vector<Leftover>& leftovers, const Board& board,
                     CheckpointResult& result) {
  RegularityJudge(leftovers, board, result).Judge();
}

}  // namespace shardcheck::rearranged
