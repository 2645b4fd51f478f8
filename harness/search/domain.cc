#include "harness/search/domain.h"

#include <algorithm>
#include <utility>

namespace shardcheck {

Domain::Domain(const Subject& subject, const Property& property, std::vector<int> worlds,
               bool asked)
    : subject_(subject),
      property_(property),
      worlds_(std::move(worlds)),
      routes_(property.Routes(subject)) {
  SHARDCHECK_ASSERT(!worlds_.empty());
  for (Option option : property.options(subject, worlds_)) {
    std::erase_if(option.values, [&](const std::string& value) {
      return Contains(option.excluded, value) || (!sparse() && Contains(option.rare, value));
    });
    if (!option.values.empty()) options_.push_back(std::move(option));
  }
  if (property.strict_on_request && routes_.front() == kOwn)
    strict_ = subject.strict.value_or(asked);
  // A subject's own function is written for its own wrappers, and owes nothing to others.
  const bool has_own_hook =
      subject.shards.front() == kOwn || routes().front() == kOwn || subject.own_save_optimizer;
  wrappers_ = subject.wrappers.value_or(
      property.wraps_by_default && !has_own_hook ? WrapperRecipes() : Names());
  const auto add = [&](const Space& space, const std::string& name) {
    axes_.push_back({&space, name, false, sparse() && !space.ordered()});
    if (property.resizes && space.changing()) axes_.push_back({&space, name, true});
  };
  for (const Parameter& parameter : subject.params) add(parameter.space, parameter.name);
  add(subject.dtype, "");
}

Case Domain::Normalized(Case test_case) const {
  const std::map<std::string, std::string> given = std::exchange(test_case.options, {});
  for (const Option& option : options_) {
    const auto value = given.find(option.name);
    if (value != given.end() && option.applies(test_case) &&
        Contains(option.values, value->second)) {
      option.Choose(test_case, value->second);
    }
  }
  for (const Option& option : options_) {
    if (option.same_as != nullptr && option.In(test_case) == option.same_as(test_case))
      test_case.options.erase(option.name);
  }
  return test_case;
}

void Domain::Pin(const Case& test_case, int world) {
  pinned_ = test_case;
  drawn_world_ = world;
  axes_.clear();
  std::erase_if(options_, [](const Option& option) { return option.name == kMagnitudes.name; });
}

Domain Domain::Crowded() const {
  SHARDCHECK_ASSERT(worlds_.back() < kCrowdedWorld);
  std::vector<int> worlds = worlds_;
  worlds.push_back(kCrowdedWorld);
  Domain crowded(subject_, property_, worlds);
  crowded.strict_ = strict_;
  crowded.drawn_world_ = kCrowdedWorld;
  return crowded;
}

Point Domain::PointOf(const Case& test_case) const {
  Point point;
  for (const Axis& axis : axes_) {
    const Build& build = axis.of_checkpoint ? test_case.saved : test_case.model;
    const Json value =
        axis.name.empty() ? Json(build.dtype) : build.params.value(axis.name, axis.space->At(0));
    point.push_back(axis.space->IndexOf(value).value());
  }
  return point;
}

std::optional<Case> Domain::AtPoint(Case test_case, const Point& point) const {
  test_case.property = property_.name;
  if (pinned_) {
    test_case.model = pinned_->model;
    test_case.saved = pinned_->saved;
    test_case.data_seed = pinned_->data_seed;
  }
  for (size_t i = 0; i < axes_.size(); ++i) {
    const Axis& axis = axes_[i];
    // The model's axis comes first and sets both sides; the checkpoint's then overrides its own.
    for (Build* build : {&test_case.saved, &test_case.model}) {
      if (axis.of_checkpoint && build == &test_case.model) continue;
      if (axis.name.empty()) {
        build->dtype = axis.space->At(point[i]);
      } else if (axis.sparse && point[i] == 0) {
        build->params.erase(axis.name);
      } else {
        build->params[axis.name] = axis.space->At(point[i]);
      }
    }
  }
  // Parameters keep the subject's order, however they came and went.
  if (sparse()) {
    Json ordered = Json::object();
    for (const Parameter& parameter : subject_.params) {
      if (test_case.model.params.contains(parameter.name))
        ordered[parameter.name] = test_case.model.params[parameter.name];
    }
    test_case.model.params = test_case.saved.params = ordered;
  }
  if (property_.resizes && test_case.model == test_case.saved) return std::nullopt;
  return test_case;
}

Stacks RootStack(const std::string& shard) {
  if (shard == kOwn) return {};
  return {{"", ParseStack(shard)}};
}

std::optional<Case> WithShard(Case test_case, const std::string& shard) {
  const std::string old = std::exchange(test_case.shard, shard);
  if (test_case.stacks == RootStack(old)) {
    test_case.stacks = RootStack(shard);
    return test_case;
  }
  if (!Contains(ShardingRecipes(), old) || !Contains(ShardingRecipes(), shard)) return std::nullopt;
  for (Stack& stack : test_case.stacks) {
    std::replace(stack.recipes.begin(), stack.recipes.end(), old, shard);
    if (!stack.path.empty() && !HasUnits(shard)) std::erase(stack.recipes, shard);
  }
  std::erase_if(test_case.stacks, [](const Stack& stack) { return stack.recipes.empty(); });
  return test_case;
}

}  // namespace shardcheck
