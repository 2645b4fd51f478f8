#include "harness/search/vary.h"

#include "harness/core/base/text.h"
#include "harness/search/shrink.h"

namespace shardcheck {
namespace {

constexpr int64_t kNeighbourhood = 3;

// Values to try for one field. Those that pass are listed between `before` and `after`.
struct Field {
  std::string before;
  std::string after;
  std::vector<std::pair<std::string, Case>> variants;
};

template <typename Change>
void AddVariant(Field& field, const std::string& value, const Case& from, Change change) {
  Case variant = from;
  change(variant);
  if (variant != from) field.variants.emplace_back(value, std::move(variant));
}

void AddBuildFields(const Domain& domain, const Case& from, std::vector<Field>& fields) {
  const Point point = domain.PointOf(from);
  for (size_t i = 0; i < point.size(); ++i) {
    const Axis& axis = domain.axes()[i];
    // Of a sparse axis's choices, only taking one away says anything.
    const bool sparse = axis.sparse;
    Field field;
    if (!axis.name.empty()) field.before = axis.name + "=";
    if (axis.of_checkpoint) field.after = " in the checkpoint";
    const int64_t end = sparse ? 1 : std::min(axis.space->size(), point[i] + kNeighbourhood + 1);
    for (int64_t index = sparse ? 0 : std::max<int64_t>(0, point[i] - kNeighbourhood); index < end;
         ++index) {
      Point moved = point;
      moved[i] = index;
      if (const std::optional<Case> variant = domain.AtPoint(from, moved)) {
        AddVariant(field, DescribeValue(axis.space->At(index)), from,
                   [&](Case& c) { c = *variant; });
      }
    }
    fields.push_back(std::move(field));
  }
}

std::vector<Field> FieldsToVary(const Domain& domain, const Case& from) {
  std::vector<Field> fields;
  Field world{"world=", "", {}};
  for (const int size : domain.worlds()) {
    AddVariant(world, std::to_string(size), from, [&](Case& c) { c.world = size; });
  }
  Field route{domain.property().loads ? "load=" : "save=", "", {}};
  for (const std::string& name : domain.routes()) {
    AddVariant(route, name, from, [&](Case& c) { c.route = name; });
  }
  fields = {world, route};
  const auto add_lone = [&](const std::string& label, const auto& change) {
    AddVariant(fields.emplace_back(), label, from, change);
  };
  if (from.route == kOwn && !domain.subject().is_mapping && !domain.subject().is_trainer() &&
      domain.property().loads && !domain.property().routes_optimizer) {
    add_lone("PyTorch's own loader", [](Case& c) { c.route = "state_dict"; });
  } else if (from.route == kOwn && !domain.property().loads) {
    add_lone("PyTorch's own save", [](Case& c) { c.route = "full"; });
  }
  for (const auto& fewer : WithoutOneRecipe(from)) {
    add_lone("no " + fewer.second, [&](Case& c) { c.stacks = fewer.first; });
  }
  for (const std::string& init : domain.subject().inits) {
    add_lone("init=" + init, [&](Case& c) { c.meta = init == "meta"; });
  }
  Field shard{"shard=", "", {}};
  for (const std::string& name : domain.subject().shards) {
    AddVariant(shard, name, from, [&](Case& c) { c = WithShard(from, name).value_or(from); });
  }
  fields.push_back(shard);
  for (const auto& chosen : from.options) {
    const std::string& name = chosen.first;
    add_lone(name + "=" + FindOption(name).values.front(), [&](Case& c) { c.options.erase(name); });
  }
  AddBuildFields(domain, from, fields);
  for (Field& field : fields) {
    for (auto& variant : field.variants)
      variant.second = domain.Normalized(std::move(variant.second));
  }
  return fields;
}

}  // namespace

std::vector<std::string> FindPassingVariants(const Domain& domain, const Case& test_case,
                                             const std::function<bool(const Case&)>& passes) {
  std::vector<std::string> changes;
  for (const Field& field : FieldsToVary(domain, test_case)) {
    std::vector<std::string> passing;
    for (const auto& [value, variant] : field.variants) {
      if (passes(variant)) passing.push_back(value);
    }
    if (!passing.empty()) changes.push_back(field.before + Join(passing, ",") + field.after);
  }
  return changes;
}

}  // namespace shardcheck
