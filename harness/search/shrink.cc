#include "harness/search/shrink.h"

#include <rapidcheck.h>

#include <algorithm>
#include <numeric>
#include <set>

namespace shardcheck {
namespace {

// Faults that depend on divisibility are not monotonic, so the lowest values are all tried.
constexpr int64_t kLowValues = 8;
constexpr size_t kSmallPoints = 64;

auto Magnitude(const Point& point) {
  return std::pair(std::accumulate(point.begin(), point.end(), 0.0), point);
}

// The points nearest the origin, nearest first.
std::vector<Point> SmallPoints(const Domain& domain) {
  std::vector<Point> points;
  std::set frontier = {Magnitude(Point(domain.axes().size()))};
  while (!frontier.empty() && points.size() < kSmallPoints) {
    points.push_back(frontier.extract(frontier.begin()).value().second);
    for (size_t axis = 0; axis < domain.axes().size(); ++axis) {
      Point next = points.back();
      if (++next[axis] < domain.axes()[axis].space->size()) frontier.insert(Magnitude(next));
    }
  }
  return points;
}

std::vector<int64_t> LowerIndices(int64_t index) {
  std::vector<int64_t> lower(std::min(index, kLowValues));
  std::iota(lower.begin(), lower.end(), 0);
  if (index <= kLowValues) return lower;
  rc::seq::forEach(rc::shrink::towards<int64_t>(index, kLowValues),
                   [&](int64_t i) { lower.push_back(i); });
  // The halving steps miss a fault that recurs with a period.
  for (int64_t step = 2; step <= kLowValues && step < index; ++step) lower.push_back(index - step);
  return lower;
}

class Candidates {
 public:
  Candidates(const Domain& domain, const Names& units, const Case& from)
      : domain_(domain), units_(units), from_(from), point_(domain.PointOf(from)) {}

  std::vector<Case> Collect() && {
    AddSimplest();
    AddFewerWrappers();
    AddDefaultOptions();
    for (const int world : SmallerWorlds()) With([&](Case& next) { next.world = world; });
    AddLowerValues();
    AddEarlierChoices();
    // The hunt has too many axes for these, and too many findings.
    if (!domain_.sparse()) AddJointMoves();
    if (domain_.subject().is_trainer() && !domain_.options().empty()) AddFirstOptionAlone();
    for (Case& candidate : cases_) candidate = domain_.Normalized(std::move(candidate));
    return std::move(cases_);
  }

 private:
  template <typename Change>
  void With(Change change) {
    Case next = from_;
    change(next);
    if (next != from_) cases_.push_back(std::move(next));
  }

  void At(int world, const Point& point) {
    if (const std::optional<Case> moved = domain_.AtPoint(from_, point)) {
      With([&](Case& next) {
        next = *moved;
        next.world = world;
      });
    }
  }

  std::vector<int> SmallerWorlds() const {
    const std::vector<int>& worlds = domain_.worlds();
    return {worlds.begin(), std::lower_bound(worlds.begin(), worlds.end(), from_.world)};
  }

  // A fault that ends its world makes each step dear, so the first try skips to the end.
  void AddSimplest() {
    Case simplest = from_;
    simplest.world = domain_.worlds().front();
    simplest.stacks = RootStack(from_.shard);
    if (auto next = domain_.AtPoint(simplest, Point(point_.size())))
      With([&](Case& c) { c = *next; });
  }

  void AddFewerWrappers() {
    With([&](Case& next) { next.stacks = RootStack(from_.shard); });
    for (const auto& fewer : WithoutOneRecipe(from_)) {
      With([&](Case& next) { next.stacks = fewer.first; });
    }
    // A lone stack on the first submodule lets the later ones be shrunk away.
    if (from_.stacks.size() != 2 || !Contains(units_, from_.stacks.front().path)) return;
    for (const std::string& path : units_) {
      if (path == from_.stacks.front().path) break;
      With([&](Case& next) { next.stacks.front().path = path; });
    }
  }

  void AddDefaultOptions() {
    With([](Case& next) { next.options.clear(); });
    for (const Option& option : domain_.options()) {
      for (const std::string& value : option.values) {
        if (value == option.In(from_)) break;
        With([&](Case& next) { option.Choose(next, value); });
        if (!option.even && option.same_as == nullptr) break;
      }
    }
  }

  // A fault that showed at a second stop may only need a later first one.
  void AddFirstOptionAlone() {
    const Option& first = domain_.options().front();
    if (std::ssize(from_.options) == (first.IsOn(from_) ? 1 : 0)) return;
    for (const std::string& value : first.values) {
      With([&](Case& next) {
        next.options.clear();
        first.Choose(next, value);
      });
    }
  }

  void AddLowerValues() {
    At(from_.world, Point(point_.size()));
    for (size_t axis = 0; axis < point_.size(); ++axis) {
      const bool paired = axis + 1 < point_.size() && domain_.axes()[axis + 1].of_checkpoint;
      for (const int64_t index : LowerIndices(point_[axis])) {
        if (index > 0 && domain_.axes()[axis].sparse) break;
        Point next = point_;
        next[axis] = index;
        At(from_.world, next);
        if (paired && point_[axis + 1] >= point_[axis] - index) {
          next[axis + 1] -= point_[axis] - index;
          At(from_.world, next);
        }
      }
    }
  }

  void AddEarlierChoices() {
    if (Contains(domain_.subject().inits, "eager")) With([](Case& next) { next.meta = false; });
    for (const std::string& shard : domain_.subject().shards) {
      if (shard == from_.shard) break;
      if (std::optional<Case> next = WithShard(from_, shard)) cases_.push_back(std::move(*next));
    }
    for (const std::string& route : domain_.routes()) {
      if (route == from_.route) break;
      With([&](Case& next) { next.route = route; });
    }
    if (domain_.HasStrictness()) With([](Case& next) { next.strict = true; });
    if (!domain_.pinned()) With([](Case& next) { next.data_seed = 0; });
  }

  // Fewer ranks often need other sizes to fail, and two sizes may only shrink together.
  void AddJointMoves() {
    const std::vector<Point> small = SmallPoints(domain_);
    for (const int world : SmallerWorlds()) {
      for (size_t axis = 0; axis < point_.size(); ++axis) {
        for (const int step : {-2, -1, 1, 2}) {
          Point next = point_;
          next[axis] += step;
          if (next[axis] >= 0 && next[axis] < domain_.axes()[axis].space->size()) At(world, next);
        }
      }
      for (const Point& point : small) At(world, point);
    }
    for (const Point& point : small) {
      if (Magnitude(point) < Magnitude(point_)) At(from_.world, point);
    }
  }

  const Domain& domain_;
  const Names& units_;
  const Case& from_;
  Point point_;
  std::vector<Case> cases_;
};

}  // namespace

std::vector<std::pair<Stacks, std::string>> WithoutOneRecipe(const Case& test_case) {
  std::vector<std::pair<Stacks, std::string>> results;
  for (size_t i = 0; i < test_case.stacks.size(); ++i) {
    const Stack& stack = test_case.stacks[i];
    for (const std::string& recipe : stack.recipes) {
      if (stack.path.empty() && Contains(ParseStack(test_case.shard), recipe)) continue;
      Stacks fewer = test_case.stacks;
      std::erase(fewer[i].recipes, recipe);
      std::erase_if(fewer, [](const Stack& left) { return left.recipes.empty(); });
      results.emplace_back(std::move(fewer), DescribeStacks({{stack.path, {recipe}}}));
    }
  }
  return results;
}

std::vector<Case> SmallerCases(const Domain& domain, const Names& units, const Case& test_case) {
  return Candidates(domain, units, test_case).Collect();
}

// rc::check would take any failure for a step, and has no budget, so the loop is ours.
bool Shrink(const Domain& domain, const Names& units, const Case& test_case,
            const ShrinkBudget& budget, const std::function<bool(const Case&)>& fails) {
  const Clock::time_point start = Clock::now();
  rc::Seq<rc::Shrinkable<Case>> candidates =
      rc::shrinkable::shrinkRecur(test_case, [&](const Case& from) {
        return rc::seq::fromContainer(SmallerCases(domain, units, from));
      }).shrinks();
  std::set<std::string> tried = {Dump(EncodeCase(test_case))};
  while (const rc::Maybe<rc::Shrinkable<Case>> candidate = candidates.next()) {
    if (!tried.insert(Dump(EncodeCase(candidate->value()))).second) continue;
    // The first entry is the case itself, which is not run.
    if (std::ssize(tried) - 1 > budget.runs_max || Since(start) > budget.duration_max) return false;
    if (fails(candidate->value())) candidates = candidate->shrinks();
  }
  return true;
}

}  // namespace shardcheck
