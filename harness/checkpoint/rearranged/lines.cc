#include <algorithm>

#include "harness/checkpoint/rearranged/choice.h"
#include "harness/checkpoint/rearranged/search.h"
#include "harness/core/base/parallel.h"
#include "harness/core/tensor/values.h"

namespace shardcheck::rearranged {
namespace {

// How well one slicing of a tensor of ACTUAL is found in EXPECTED.
struct Fit {
  // Of two that miss as little, the one whose lines are in less order is better: the other's lines
  // must then be permuted within.
  auto Merit() const { return std::tuple(found, -missed, breaks); }

  bool found = false;
  int64_t missed = 0;
  int64_t breaks = 0;
};

Fit FitOf(const Printed& printed, const PrintIndex& index) {
  Fit fit;
  Origin before;
  for (const uint64_t print : printed.prints) {
    const std::span<const Origin> found = print == 0 ? std::span<Origin>() : index.Find(print);
    fit.found |= !found.empty();
    fit.missed += print != 0 && found.empty() ? printed.slicing.length : 0;
    const bool is_clear =
        found.size() == 1 || (found.size() > 1 && found[1].holder != found[0].holder);
    const Origin now = is_clear ? found[0] : Origin{};
    fit.breaks += now.known() && now.holder == before.holder && now.line != before.line + 1 ? 1 : 0;
    before = now;
  }
  return fit;
}

// The best slicing of each tensor that has any lines in EXPECTED.
std::vector<Printed> KeepBestSlicings(std::vector<Printed> all, const PrintIndex& index) {
  std::vector<Fit> fits(all.size());
  ParallelFor(std::ssize(all), [&](int64_t i, int /*worker*/) { fits[i] = FitOf(all[i], index); });
  std::vector<Printed> kept;
  for (size_t first = 0, end = 0; first < all.size(); first = end) {
    size_t best = first;
    for (; end < all.size() && all[end].tensor == all[first].tensor; ++end) {
      if (fits[end].Merit() > fits[best].Merit()) best = end;
    }
    if (fits[best].found) kept.push_back(std::move(all[best]));
  }
  return kept;
}

// Supposes that the lines are in order within.
Placement PlacementOf(const Printed& seeker, const Choice& choice,
                      const std::vector<Printed>& holders) {
  std::map<int32_t, Runs> by_holder;
  for (int64_t line = 0; line < std::ssize(choice.origins); ++line) {
    const Origin origin = choice.origins[line];
    if (origin.known()) Append(by_holder[origin.holder], {{line, origin.line}, 1});
  }
  Placement placement;
  for (auto& [at, lines] : by_holder) {
    const Printed& holder = holders[at];
    const std::array tensors = {seeker.tensor, holder.tensor};
    if (seeker.slicing.length == 1) {
      placement.push_back(
          Piece::Flat(tensors, {seeker.slicing.outer, holder.slicing.outer}, std::move(lines)));
    } else {
      const int64_t length = std::min(seeker.slicing.length, holder.slicing.length);
      placement.push_back(
          {tensors, {seeker.slicing, holder.slicing}, std::move(lines), {{{0, 0}, length}}});
    }
    placement.back().guessed = !std::ranges::binary_search(choice.sure_holders, at);
  }
  return placement;
}

std::vector<Placement> ProposeLines(const Round& round, Lines lines, const Board& board) {
  std::array<std::vector<Printed>, 2> printed = PrintLines(round, lines, board);
  const PrintIndex index(printed[kExpected]);
  const std::vector<Printed> seekers = KeepBestSlicings(std::move(printed[kActual]), index);
  std::vector<Choice> choices = Choose(seekers, index);
  std::vector<Placement> proposals;
  for (size_t i = 0; i < seekers.size(); ++i)
    proposals.push_back(PlacementOf(seekers[i], std::exchange(choices[i], {}), index.holders()));
  return proposals;
}

// Finds the order within the pieces' lines, from about `lines_max` of them. A piece for which most
// places have no partner is left with none.
void FindPlaces(const std::vector<Piece*>& pieces, int64_t lines_max, const Board& board) {
  std::array<std::vector<Printed>, 2> printed;
  for (std::vector<Printed>& side : printed) side.resize(pieces.size());
  ParallelFor(2 * std::ssize(pieces), [&](int64_t task, int /*worker*/) {
    const int side = static_cast<int>(task % 2);
    const Piece& piece = *pieces[task / 2];
    Printed& one = printed[side][task / 2];
    one.kind = MixSeed(MixSeed(0, board.ItemOf(piece, kActual).pattern),
                       board.ItemOf(piece, kExpected).pattern);
    one.prints = PrintPlaces(piece, side, lines_max, board);
    // An odd factor of its own keeps each piece's places apart from the others'.
    for (uint64_t& print : one.prints) print *= Scramble(task / 2) | 1;
  });
  const std::vector<Choice> choices = Choose(printed[kActual], PrintIndex(printed[kExpected]));
  for (size_t i = 0; i < pieces.size(); ++i) {
    Runs& places = pieces[i]->places;
    places.clear();
    for (int64_t place = 0; place < std::ssize(choices[i].origins); ++place) {
      const Origin origin = choices[i].origins[place];
      if (std::cmp_equal(origin.holder, i)) Append(places, {{place, origin.line}, 1});
    }
    if (2 * CountOf(places) < std::min(pieces[i]->slicing[0].length, pieces[i]->slicing[1].length))
      places.clear();
  }
}

// Leaves those that are not true without places.
void VerifyOrPermute(std::vector<Piece*> pieces, const Board& board) {
  // A few lines nearly always tell the places apart.
  constexpr int64_t kFewLines = 64;
  // The places of this many are in memory at once, and no piece may have more.
  constexpr int64_t kPlacesMax = 2 << 20;
  const auto drop_verified = [&] {
    std::vector<const Piece*> proposed;
    std::ranges::copy_if(pieces, std::back_inserter(proposed),
                         [](const Piece* piece) { return !piece->places.empty(); });
    const std::vector<bool> holds = board.Verify(proposed);
    size_t at = 0;
    std::erase_if(pieces, [&](Piece* piece) { return piece->places.empty() || holds[at++]; });
    for (Piece* piece : pieces) piece->places.clear();
  };
  const auto length = [](const Piece* piece) {
    return std::max(piece->slicing[0].length, piece->slicing[1].length);
  };
  drop_verified();
  std::erase_if(pieces, [&](const Piece* piece) {
    // A few stray lines of few values fit some order by chance.
    constexpr int64_t kTellingLines = 16;
    const int64_t needed =
        std::min({kTellingLines, piece->slicing[0].lines(), piece->slicing[1].lines()});
    return length(piece) > kPlacesMax || CountOf(piece->lines) < needed;
  });
  for (const int64_t lines_max : {kFewLines, INT64_MAX}) {
    for (auto first = pieces.begin(), end = first; first != pieces.end(); first = end) {
      for (int64_t places = 0; end != pieces.end() && places < kPlacesMax;)
        places += length(*end++);
      FindPlaces({first, end}, lines_max, board);
    }
    drop_verified();
  }
}

// Single elements are equal by chance, so only a whole tensor in a simple order counts.
bool IsPlausible(const Placement& placement, const Board& board) {
  constexpr size_t kLatticesMax = 1;
  return CountOf(placement) == board.ItemOf(placement[0], kActual).size() &&
         std::ranges::none_of(placement, [&](const Piece& piece) {
           const Item& source = board.ItemOf(piece, kExpected);
           const bool is_crumb = piece.size() == 1 && placement.size() > 1 && source.size() > 1;
           return is_crumb || Fold(piece, kLatticesMax).empty();
         });
}

}  // namespace

void PlaceLines(const Round& round, Lines lines, Board& board) {
  const auto has_stacks = [&](int side) {
    return std::ranges::any_of(round.tensors[side],
                               [&](int i) { return board.items(side)[i].Dims().size() > 2; });
  };
  if (lines == Lines::kOfAllDimensions && !has_stacks(kActual) && !has_stacks(kExpected)) return;
  std::vector<Placement> proposals = ProposeLines(round, lines, board);
  std::erase_if(proposals, [&](const Placement& one) {
    return one.empty() || (lines == Lines::kElements && !IsPlausible(one, board));
  });
  if (lines == Lines::kElements) return board.Offer(std::move(proposals));
  std::vector<Piece*> pieces;
  for (Placement& proposal : proposals) {
    for (Piece& piece : proposal) pieces.push_back(&piece);
  }
  VerifyOrPermute(pieces, board);
  Round again = {.dtype = round.dtype};
  for (Placement& proposal : proposals) {
    const int actual = proposal[0].tensor[kActual];
    std::erase_if(proposal, [](const Piece& piece) { return piece.places.empty(); });
    if (CountOf(proposal) > CountOf(board.placement(actual))) board.Place(std::move(proposal));
    if (!board.IsSettled(actual)) again.tensors[kActual].push_back(actual);
  }
  if (lines == Lines::kInOrder || again.tensors[kActual].empty()) return;
  std::ranges::set_intersection(round.tensors[kExpected], board.OpenSources(),
                                std::back_inserter(again.tensors[kExpected]));
  PlaceLines(again, Lines::kInOrder, board);
}

}  // namespace shardcheck::rearranged
