#include <algorithm>
#include <set>

#include "harness/checkpoint/rearranged/casts.h"
#include "harness/checkpoint/rearranged/search.h"

namespace shardcheck::rearranged {
namespace {

// The tensors of each module. A module with very many is a list, and not a layer.
class Modules {
 public:
  explicit Modules(const std::vector<Item>& items) {
    for (int i = 0; i < std::ssize(items); ++i) members_[OwnerOfKey(items[i].key())].push_back(i);
  }

  std::span<const int> Beside(const Item& item) const {
    constexpr size_t kMembersMax = 16;
    const std::vector<int>& members = members_.at(OwnerOfKey(item.key()));
    return members.size() <= kMembersMax ? members : std::span<const int>();
  }

 private:
  std::map<std::string, std::vector<int>> members_;
};

// The vector, with an element for each of the matrix's lines, or else for each place in them. Each
// comes from the tensor of that length beside the matrix's source. Empty if there is none.
Placement Following(int vector, int matrix, bool by_lines, const Modules& sources,
                    const Board& board) {
  const Item& item = board.items(kActual)[vector];
  const std::vector<Item>& expected = board.items(kExpected);
  Placement placement;
  for (const Piece& piece : board.placement(matrix)) {
    const auto length = [&](int side) {
      return by_lines ? piece.slicing[side].lines() : piece.slicing[side].length;
    };
    if (length(kActual) != item.size() || (!by_lines && !placement.empty())) return {};
    int best = -1;
    int best_merit = -1;
    for (const int other : sources.Beside(board.ItemOf(piece, kExpected))) {
      if (other == piece.tensor[kExpected] || expected[other].size() != length(kExpected)) continue;
      const int merit = Likeness(item.key(), expected[other].key()) +
                        Likeness(board.ItemOf(piece, kExpected).key(), expected[other].key());
      if (merit > best_merit && MayCast(expected[other], *item.type())) {
        best = other;
        best_merit = merit;
      }
    }
    if (best < 0) continue;
    placement.push_back(Piece::Flat({vector, best}, {item.size(), length(kExpected)},
                                    by_lines ? piece.lines : piece.places));
    placement.back().guessed = piece.guessed;
  }
  return placement;
}

std::set<int> SourcesIn(const Placement& placement) {
  std::set<int> sources;
  for (const Piece& piece : placement) sources.insert(piece.tensor[kExpected]);
  return sources;
}

bool IsCopiedWhole(const Placement& placement, const Board& board) {
  return placement.size() == 1 && placement[0].places.size() == 1 &&
         placement[0].lines.size() == 1 &&
         placement[0].size() == board.ItemOf(placement[0], kActual).size();
}

// Whether a square weight that is not transposed has its rows in `by_lines`. Its bias goes with
// those, as in torch.nn.Linear. Any other weight's shape or either side of it may decide.
bool MayLeadBias(const Piece& piece, bool by_lines, const Board& board) {
  const Shape dims = board.ItemOf(piece, kActual).Dims();
  const bool rows = piece.slicing[kActual].is_rows();
  return dims.size() != 2 || dims[0] != dims[1] || rows != piece.slicing[kExpected].is_rows() ||
         rows == by_lines;
}

}  // namespace

void PlaceVectorsAsMatrices(Board& board) {
  const Modules modules(board.items(kActual));
  const Modules sources(board.items(kExpected));
  std::vector<Placement> proposals;
  for (int vector = 0; vector < board.count(kActual); ++vector) {
    const Item& item = board.items(kActual)[vector];
    if (item.constant || IsCopiedWhole(board.placement(vector), board)) continue;
    for (const int matrix : modules.Beside(item)) {
      if (board.items(kActual)[matrix].size() <= item.size()) continue;
      for (const bool by_lines : {false, true})
        proposals.push_back(Following(vector, matrix, by_lines, sources, board));
    }
  }
  const std::vector<bool> holds = board.Verify(proposals);
  for (size_t i = 0; i < proposals.size(); ++i) {
    if (holds[i] &&
        CountOf(proposals[i]) >= CountOf(board.placement(proposals[i][0].tensor[kActual])))
      board.Place(std::move(proposals[i]));
  }
}

std::vector<std::array<int, 2>> FindBiasesApart(const Board& board) {
  const std::vector<Item>& actual = board.items(kActual);
  const Modules modules(actual);
  const Modules sources(board.items(kExpected));
  std::vector<std::array<int, 2>> apart;
  for (int bias = 0; bias < board.count(kActual); ++bias) {
    constexpr std::string_view kSuffix = "bias";
    const std::string& key = actual[bias].key();
    if (!key.ends_with(kSuffix) || !board.IsSettled(bias)) continue;
    for (const int weight : modules.Beside(actual[bias])) {
      if (actual[weight].key() != key.substr(0, key.size() - kSuffix.size()) + "weight" ||
          !board.IsSettled(weight) || actual[weight].Dims().size() != 2)
        continue;
      std::vector<Placement> ways;
      for (const bool by_lines : {true, false}) {
        Placement way = Following(bias, weight, by_lines, sources, board);
        if (MayLeadBias(board.placement(weight)[0], by_lines, board) &&
            SourcesIn(way) == SourcesIn(board.placement(bias)))
          ways.push_back(std::move(way));
      }
      if (!ways.empty() && std::ranges::count(board.Verify(ways), true) == 0)
        apart.push_back({bias, weight});
    }
  }
  return apart;
}

}  // namespace shardcheck::rearranged
