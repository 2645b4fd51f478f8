#include <algorithm>
#include <set>

#include "harness/checkpoint/rearranged/casts.h"
#include "harness/checkpoint/rearranged/describe.h"
#include "harness/checkpoint/rearranged/judges.h"
#include "harness/checkpoint/rearranged/kernels.h"
#include "harness/checkpoint/rearranged/prints.h"
#include "harness/checkpoint/rearranged/tiles.h"
#include "harness/core/base/text.h"

namespace shardcheck::rearranged {
namespace {

using Parts = std::vector<const Leftover*>;

const Item& ItemOf(const Leftover& one, const Board& board) {
  return board.items(one.side)[one.tensor()];
}

Names KeysOf(const Parts& parts, const Board& board) {
  Names keys;
  for (const Leftover* one : parts) keys.push_back(ItemOf(*one, board).key());
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  return keys;
}

// Whether both sides have whole tensors left, with the same values between them, and no like
// tensor shows how they should lie.
bool DifferOnlyInOrder(const Parts& parts, const Board& board) {
  std::set<std::string_view> placed;
  for (int i = 0; i < board.count(kActual); ++i) {
    if (!board.placement(i).empty()) placed.insert(board.items(kActual)[i].pattern);
  }
  std::array<int64_t, 2> sizes = {};
  for (const Leftover* one : parts) {
    if (one->side == kActual && placed.contains(ItemOf(*one, board).pattern)) return false;
    sizes[one->side] += one->region.size();
  }
  if (parts.empty() || sizes[kActual] != sizes[kExpected]) return false;
  const ElementType* coarsest = ItemOf(*parts[0], board).type();
  for (const Leftover* one : parts) {
    const Item& item = ItemOf(*one, board);
    if (one->side == kActual && Coarser(coarsest->dtype, item.dtype()) != coarsest->dtype)
      coarsest = item.type();
  }
  std::array<uint64_t, 2> prints = {};
  for (const Leftover* one : parts) {
    const Item& item = ItemOf(*one, board);
    const DType dtype = MayCast(item, *coarsest) ? coarsest->dtype : item.dtype();
    prints[one->side] = AddPrints(prints[one->side], PrintOfAll(item, dtype));
  }
  return prints[kActual] == prints[kExpected];
}

// A gap in a piece on both sides, in which most values are equal, is a copy with wrong values.
std::optional<KeyFinding> CompareGaps(const Leftover& have, const Leftover& want,
                                      const Board& board) {
  constexpr int64_t kGapElementsMax = 1 << 20;
  const int64_t size = have.region.size();
  if (size > kGapElementsMax || size != want.region.size() ||
      CountOf(have.region.lines) != CountOf(want.region.lines))
    return std::nullopt;
  const Item& actual = ItemOf(have, board);
  const Item& expected = ItemOf(want, board);
  const int64_t width = actual.values().width();
  std::array<TileReader, 2> readers;
  const std::array bytes = {readers[0].Read(actual, have.region, 0, actual.dtype()),
                            readers[1].Read(expected, want.region, 0, actual.dtype())};
  const int64_t lines = CountOf(have.region.lines);
  const int64_t places = size / lines;
  const auto element = [&](const Leftover& gap, int64_t i) {
    const int64_t at = gap.region.slicing[0].is_rows() ? i : i % places * lines + i / places;
    return bytes[gap.side].substr(at * width, width);
  };
  int64_t count = 0;
  int64_t first = 0;
  for (int64_t i = size; i-- > 0;) {
    if (element(have, i) == element(want, i)) continue;
    ++count;
    first = i;
  }
  if (count == 0 || (2 * count > size && size > 1)) return std::nullopt;
  const auto spell = [&](const Leftover& gap, const Item& item) {
    const Piece one = {{},
                       gap.region.slicing,
                       Slice(gap.region.lines, first / places, 1),
                       Slice(gap.region.places, first % places, 1)};
    return fmt::format("{}{} is {}", item.key(), Describe(Unravel(one.First(0), item.shape())),
                       DescribeElement(item.values().Read(one.First(0), 1), 0));
  };
  return KeyFinding{Code::kWrongValues,
                    {actual.key(), expected.key()},
                    fmt::format("{} changed: {}, but {} in EXPECTED", Counted(count, "value"),
                                spell(have, actual), spell(want, expected))};
}

// Takes the gaps that it reports out of `parts`.
void ReportChangedValues(Parts& parts, const Board& board, CheckpointResult& result) {
  std::map<int, Parts> gaps;
  for (const Leftover* one : parts) {
    if (one->side == kExpected && !one->whole) gaps[one->tensor()].push_back(one);
  }
  std::set<const Leftover*> reported;
  const auto report = [&](const Leftover* have, const Leftover* want) {
    if (reported.contains(have) || reported.contains(want)) return;
    std::optional<KeyFinding> finding = CompareGaps(*have, *want, board);
    if (!finding) return;
    reported.insert({have, want});
    result.findings.push_back(*std::move(finding));
  };
  for (const Leftover* have : parts) {
    if (have->side != kActual) continue;
    for (const Piece& piece : board.placement(have->tensor())) {
      for (const Leftover* want : gaps[piece.tensor[kExpected]]) report(have, want);
    }
  }
  std::erase_if(parts, [&](const Leftover* one) { return reported.contains(one); });
}

void NoteExcused(const std::vector<Leftover>& leftovers, const Board& board,
                 CheckpointResult& result) {
  Parts constants;
  Parts unpadded;
  Parts twins;
  for (const Leftover& one : leftovers) {
    if (one.side != kExpected) continue;
    if (one.excuse == Leftover::Excuse::kConstant) constants.push_back(&one);
    if (one.excuse == Leftover::Excuse::kPadding) unpadded.push_back(&one);
    if (one.excuse == Leftover::Excuse::kTwin) twins.push_back(&one);
  }
  if (!constants.empty()) {
    result.notes.push_back(
        "constants were counted and not placed, since values cannot tell which is which: " +
        DescribeRegions(constants, board));
  }
  if (!unpadded.empty())
    result.notes.push_back("ACTUAL drops zeros that pad EXPECTED: " +
                           DescribeRegions(unpadded, board));
  for (const Parts& like : GroupBy(twins, [&](auto* one) { return ItemOf(*one, board).pattern; })) {
    result.notes.push_back(fmt::format("{} equals '{}', and ACTUAL has those values once",
                                       QuotedFew(KeysOf(like, board)),
                                       board.items(kExpected)[like[0]->twin].key()));
  }
}

}  // namespace

void JudgeLeftovers(const std::vector<Leftover>& leftovers, const Board& board,
                    CheckpointResult& result) {
  NoteExcused(leftovers, board, result);
  Parts parts;
  Parts wholes;
  for (const Leftover& one : leftovers) {
    if (one.excuse == Leftover::Excuse::kNone) (one.whole ? wholes : parts).push_back(&one);
  }
  if (DifferOnlyInOrder(wholes, board)) {
    for (const Leftover* one : wholes) {
      if (one->side == kActual) result.unplaced.push_back(ItemOf(*one, board).key());
    }
    wholes.clear();
  }
  ReportChangedValues(parts, board, result);
  parts.insert(parts.end(), wholes.begin(), wholes.end());
  std::ranges::stable_sort(parts, {},
                           [](auto* one) { return std::pair(-one->side, one->tensor()); });
  const auto kind = [&](const Leftover* one) {
    return std::pair(one->side, ItemOf(*one, board).pattern);
  };
  for (const Parts& like : GroupBy(parts, kind)) {
    const bool is_lost = like[0]->side == kExpected;
    const bool is_constant = std::ranges::all_of(
        like, [&](const Leftover* one) { return one->value && one->value == like[0]->value; });
    result.findings.push_back(
        {is_lost ? Code::kLost : Code::kForeign, KeysOf(like, board),
         fmt::format(
             "{}: {}{}",
             is_lost ? "lost, with no copy in ACTUAL" : "foreign, with no origin in EXPECTED",
             DescribeRegions(like, board),
             is_constant ? fmt::format(" (all {})", like[0]->value.value_or("")) : "")});
  }
}

}  // namespace shardcheck::rearranged
