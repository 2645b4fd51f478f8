// A run is found by its *seed*, which is eight bytes of it, and is then extended both ways.

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>
#include <unordered_set>

#include "harness/checkpoint/rearranged/casts.h"
#include "harness/checkpoint/rearranged/search.h"
#include "harness/core/base/interrupt.h"

namespace shardcheck::rearranged {
namespace {

// Every seed of a tensor up to this size is looked at. Of a larger one that is no vector, only the
// first is, since a flat buffer holds it whole.
constexpr int64_t kSmallElementsMax = 1 << 16;
constexpr size_t kSeedsMax = 2 << 20;

struct Seed {
  uint64_t bytes;
  int tensor;
  int64_t position;
  auto operator<=>(const Seed&) const = default;
};

// A run of one of EXPECTED's tensors.
struct Found {
  int source = -1;
  Run run = {};
  bool guessed = false;
};

class RunFinder {
 public:
  RunFinder(const Round& round, const Board& board)
      : board_(board), dtype_(round.dtype), width_(Info(round.dtype).size_bytes) {
    std::unordered_set<uint64_t> firsts;
    for (const int actual : round.tensors[kActual]) {
      if (const auto seed = FirstSeed(board.items(kActual)[actual], 0)) firsts.insert(seed->bytes);
    }
    std::vector<int> sources = round.tensors[kExpected];
    std::ranges::stable_sort(sources, {}, [&](int i) { return board.items(kExpected)[i].size(); });
    for (const int source : sources) AddSeeds(source, firsts);
    std::ranges::sort(seeds_);
  }

  Placement Place(int actual) {
    const Item& item = board_.items(kActual)[actual];
    const bool slides = item.size() <= kSmallElementsMax || item.Dims().size() < 2;
    std::vector<Found> runs;
    ends_.clear();
    for (int64_t from = 0; from < item.size();) {
      Found next;
      Scan(item, from, [&](uint64_t bytes, int64_t position) {
        next = Longest(item, bytes, position, from);
        return next.source < 0 && slides;
      });
      if (next.source < 0) break;
      TakeBack(item, runs, next);
      runs.push_back(next);
      taken_.insert({next.source, next.run.start[kExpected]});
      ends_[next.source] = next.run.start[kExpected] + next.run.count;
      from = next.run.start[kActual] + next.run.count;
    }
    // A large matrix that only starts as another does is cut in some other way.
    if (!slides && !runs.empty() &&
        2 * (runs.back().run.start[kActual] + runs.back().run.count) < item.size())
      runs.clear();
    Placement placement;
    for (const std::vector<Found>& own : GroupBy(runs, [](auto& one) { return one.source; })) {
      Piece& piece = placement.emplace_back(
          Piece::Flat({actual, own[0].source}, {item.size(), SourceOf(own[0]).size()}, {}));
      for (const Found& one : own) Append(piece.places, one.run);
      piece.guessed = std::ranges::all_of(own, &Found::guessed);
    }
    return placement;
  }

 private:
  const Item& SourceOf(const Found& found) const { return board_.items(kExpected)[found.source]; }
  int64_t SeedElements() const { return std::max<int64_t>(1, 8 / width_); }

  // Calls `visit(bytes, position)` for each seed from `from` on, until it returns false. Equal
  // elements are no seed.
  template <typename Visit>
  void Scan(const Item& item, int64_t from, const Visit& visit) const {
    const int64_t end = item.size() - SeedElements() + 1;
    for (int64_t block = 64; from < end;
         from += block, block = std::min(2 * block, kSmallElementsMax)) {
      ThrowIfInterrupted();
      const int64_t count = std::min(block, end - from);
      const std::string bytes = ReadAs(item, dtype_, from, count + SeedElements() - 1);
      for (int64_t i = 0; i < count; ++i) {
        uint64_t seed = 0;
        std::memcpy(&seed, &bytes[i * width_], sizeof(seed));
        const bool is_uniform =
            width_ < 8 ? std::rotr(seed, static_cast<int>(8 * width_)) == seed : seed == 0;
        if (!is_uniform && !visit(seed, from + i)) return;
      }
    }
  }

  std::optional<Seed> FirstSeed(const Item& item, int tensor) const {
    std::optional<Seed> first;
    Scan(item, 0, [&](uint64_t bytes, int64_t position) {
      first = {bytes, tensor, position};
      return false;
    });
    return first;
  }

  void AddSeeds(int source, const std::unordered_set<uint64_t>& firsts) {
    const Item& item = board_.items(kExpected)[source];
    const bool takes_all = item.size() <= kSmallElementsMax && seeds_.size() < kSeedsMax / 2;
    bool is_first = true;
    Scan(item, 0, [&](uint64_t bytes, int64_t position) {
      if (std::exchange(is_first, false) || takes_all || firsts.contains(bytes))
        seeds_.push_back({bytes, source, position});
      return (takes_all || item.Dims().size() < 2) && seeds_.size() < kSeedsMax;
    });
  }

  // How many of at most `limit` elements are equal, from two positions on, or back from before
  // them.
  int64_t Reach(const Item& actual, const Item& source, std::array<int64_t, 2> at, int64_t limit,
                bool backwards) const {
    int64_t reach = 0;
    for (int64_t block = 16; reach < limit; block = std::min(4 * block, kSmallElementsMax)) {
      ThrowIfInterrupted();
      const int64_t count = std::min(block, limit - reach);
      const int64_t offset = backwards ? -reach - count : reach;
      const std::string have = ReadAs(actual, dtype_, at[kActual] + offset, count);
      const std::string want = ReadAs(source, dtype_, at[kExpected] + offset, count);
      if (have != want) {
        return reach + (backwards ? std::mismatch(have.rbegin(), have.rend(), want.rbegin()).first -
                                        have.rbegin()
                                  : std::ranges::mismatch(have, want).in1 - have.begin()) /
                           width_;
      }
      reach += count;
    }
    return reach;
  }

  // Where the source's last run in this tensor ended, if that is not past `position`.
  int64_t FloorOf(int source, int64_t position) const {
    const auto end = ends_.find(source);
    return end != ends_.end() && end->second <= position ? end->second : 0;
  }

  // The longest run through a seed, of those that start at `from` or later.
  Found Longest(const Item& item, uint64_t bytes, int64_t position, int64_t from) const {
    constexpr int kTriesMax = 8;
    const auto equal = EqualSpan(std::span(seeds_), bytes, &Seed::bytes);
    Found best;
    int tries = 0;
    for (const bool fresh : {true, false}) {
      for (auto seed = equal.begin(); seed != equal.end() && tries < kTriesMax; ++seed) {
        if (fresh == taken_.contains({seed->tensor, seed->position})) continue;
        ++tries;
        const Item& source = board_.items(kExpected)[seed->tensor];
        const std::array at = {position, seed->position};
        const int64_t room = std::min(position - from, at[1] - FloorOf(seed->tensor, at[1]));
        const int64_t back = Reach(item, source, at, room, true);
        const int64_t ahead = std::min(item.size() - position, source.size() - at[1]);
        const int64_t count = back + Reach(item, source, at, ahead, false);
        if (count < std::min({2 * SeedElements(), item.size(), source.size()})) continue;
        if (count == best.run.count) best.guessed = true;
        if (count > best.run.count) best = {seed->tensor, {{position - back, at[1] - back}, count}};
      }
    }
    return best;
  }

  // The run before may have gone on by chance, into elements that the next one's source still has.
  void TakeBack(const Item& item, std::vector<Found>& runs, Found& next) {
    if (runs.empty()) return;
    Run& last = runs.back().run;
    Run& run = next.run;
    const int64_t gap = run.start[kExpected] - FloorOf(next.source, run.start[kExpected]);
    if (last.start[kActual] + last.count != run.start[kActual] || gap >= last.count ||
        Reach(item, SourceOf(next), run.start, gap, true) < gap)
      return;
    last.count -= gap;
    ends_[runs.back().source] -= gap;
    run = {{run.start[0] - gap, run.start[1] - gap}, run.count + gap};
  }

  const Board& board_;
  DType dtype_;
  int64_t width_;
  std::vector<Seed> seeds_;
  // Where runs have started in EXPECTED's tensors.
  std::set<std::pair<int, int64_t>> taken_;
  std::map<int, int64_t> ends_;
};

}  // namespace

void PlaceRuns(const Round& round, Board& board) {
  RunFinder finder(round, board);
  std::vector<Placement> proposals;
  for (const int actual : round.tensors[kActual]) proposals.push_back(finder.Place(actual));
  board.Offer(std::move(proposals));
}

}  // namespace shardcheck::rearranged
