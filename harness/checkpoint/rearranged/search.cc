#include "harness/checkpoint/rearranged/search.h"

#include <algorithm>
#include <numeric>

#include "harness/checkpoint/rearranged/casts.h"

namespace shardcheck::rearranged {
namespace {

// Which of EXPECTED's tensors an attempt may use.
enum class Reach : uint8_t { kOpenOfOneType, kOpen, kAll };

using Way = std::function<void(const Round&, Board&)>;

// Tries `way` once for each type that ACTUAL has tensors left of.
void Attempt(const Way& way, Reach reach, bool with_constants, Board& board) {
  const std::vector<Item>& actual = board.items(kActual);
  const std::vector<Item>& expected = board.items(kExpected);
  std::vector<int> open;
  for (int i = 0; i < board.count(kActual); ++i) {
    if (!board.IsSettled(i) && (with_constants || !actual[i].constant)) open.push_back(i);
  }
  for (const std::vector<int>& group : GroupBy(open, [&](int i) { return actual[i].type(); })) {
    const ElementType& type = *actual[group[0]].type();
    std::vector<int> sources(expected.size());
    std::iota(sources.begin(), sources.end(), 0);
    const std::vector<int> unused = board.OpenSources();
    if (reach == Reach::kAll && unused.size() == sources.size()) continue;
    if (reach != Reach::kAll) sources = unused;
    const auto is_cast = [&](int i) { return expected[i].type() != &type; };
    std::erase_if(sources, [&](int i) {
      return (expected[i].constant && !with_constants) ||
             (reach == Reach::kOpenOfOneType ? is_cast(i) : !MayCast(expected[i], type));
    });
    if (sources.empty() || (reach == Reach::kOpen && std::ranges::none_of(sources, is_cast)))
      continue;
    way({{group, sources}, type.dtype}, board);
  }
}

Way ByLines(Lines lines) {
  return [lines](const Round& round, Board& board) { PlaceLines(round, lines, board); };
}

}  // namespace

void PlaceAll(Board& board) {
  const auto attempt = [&](const Way& way, bool with_constants = false) {
    for (const Reach reach : {Reach::kOpenOfOneType, Reach::kOpen})
      Attempt(way, reach, with_constants, board);
  };
  attempt(PlaceWholeTensors, true);
  attempt(PlaceTransposes);
  attempt(ByLines(Lines::kOfMatrices));
  attempt(ByLines(Lines::kOfAllDimensions));
  PlaceVectorsAsMatrices(board);
  attempt(PlaceRuns);

  attempt(ByLines(Lines::kElements));
  // A tensor may be used twice in different ways, as a tied head that is transposed is.
  for (const Way& way : {Way(PlaceWholeTensors), ByLines(Lines::kOfMatrices)})
    Attempt(way, Reach::kAll, false, board);
  Harmonise(board);
  PlaceVectorsAsMatrices(board);
  Harmonise(board);
}

std::pair<std::string, Coordinates> KeyBut(const Item& item, size_t position) {
  Coordinates numbers = item.name.numbers;
  if (position < numbers.size()) numbers[position] = -1;
  return {item.pattern, numbers};
}

int Likeness(const std::string& a, const std::string& b) {
  int shared = 0;
  for (size_t i = 0; i + 1 < a.size(); ++i)
    shared += b.find(std::string_view(a).substr(i, 2)) != std::string::npos ? 1 : 0;
  return shared;
}

}  // namespace shardcheck::rearranged
