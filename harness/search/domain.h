#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "properties/property.h"

namespace shardcheck {

// One number that a case's builds depend on: a parameter or the dtype, of the model or checkpoint.
struct Axis {
  const Space* space;
  // Empty for the dtype.
  std::string name;
  bool of_checkpoint;
  // Whether its values are alternatives to the first, which is the usual one and is not stored.
  bool sparse = false;
};

// From this many ranks on, their names no longer sort as their numbers do.
inline constexpr int kCrowdedWorld = 12;

// An index into each axis's space.
using Point = std::vector<int64_t>;

// The cases that one property may draw for one subject.
class Domain {
 public:
  // `worlds` is ascending. `asked` says whether the user named the property. The references must
  // outlive the domain.
  Domain(const Subject& subject, const Property& property, std::vector<int> worlds,
         bool asked = false);

  const Subject& subject() const { return subject_; }
  const Property& property() const { return property_; }
  const std::vector<int>& worlds() const { return worlds_; }
  const Names& routes() const { return routes_; }
  // The wrappers that may be drawn into stacks.
  const Names& wrappers() const { return wrappers_; }
  // Whether there are very many choices, rare options included, of which a case makes few.
  bool sparse() const { return subject_.generated; }
  // Whether loads are drawn both strict and lenient. Only a built-in one can be told which to be.
  bool HasStrictness() const { return property_.draws_lenient && routes().front() != kOwn; }
  // Otherwise, whether they are held to a strict one.
  bool strict() const { return strict_; }
  const PropertyOptions& options() const { return options_; }
  // The case without the options that mean nothing in it.
  Case Normalized(Case test_case) const;

  // Empty once pinned.
  const std::vector<Axis>& axes() const { return axes_; }
  // Fixes the builds and the data to those of `test_case`, as a golden needs. Cases are drawn
  // at `world`, and may shrink or vary to the other sizes.
  void Pin(const Case& test_case, int world);
  const std::optional<Case>& pinned() const { return pinned_; }

  // The same with kCrowdedWorld as one more size, at which all cases are drawn.
  Domain Crowded() const;
  // The size at which all cases are drawn, or 0.
  int drawn_world() const { return drawn_world_; }

  // Requires a case of this domain.
  Point PointOf(const Case& test_case) const;
  // Nothing if the property resizes and the point gives checkpoint and model the same build.
  std::optional<Case> AtPoint(Case test_case, const Point& point) const;

 private:
  const Subject& subject_;
  const Property& property_;
  std::vector<int> worlds_;
  Names routes_;
  PropertyOptions options_;
  bool strict_ = true;
  Names wrappers_;
  std::vector<Axis> axes_;
  std::optional<Case> pinned_;
  int drawn_world_ = 0;
};

// The root wrapped in `shard`'s recipes, and nothing else.
Stacks RootStack(const std::string& shard);

// The case under another of the subject's shards, with the same wrappers. Nothing if there are
// wrappers and either shard is a stack itself.
std::optional<Case> WithShard(Case test_case, const std::string& shard);

}  // namespace shardcheck
