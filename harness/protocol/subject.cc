#include "harness/protocol/subject.h"

#include <algorithm>

namespace shardcheck {
namespace {

Space DecodeSpace(const Json& space) {
  const bool changing = space.value("changing", false);
  if (space.contains("low")) return {space.at("low"), space.at("high"), changing};
  return Space(space.at("options").get<std::vector<Json>>(), changing);
}

Names DecodeNames(std::string_view argument, const Json& options) {
  const auto is_name = [](const Json& option) { return option.is_string(); };
  if (!options.is_array() || !std::all_of(options.begin(), options.end(), is_name)) {
    throw BadInput(fmt::format("{} takes names, not {}", argument, Dump(options)));
  }
  return options.get<Names>();
}

// The names in a constant or a choice.
Names DecodeChoice(std::string_view argument, const Json& space) {
  if (!space.contains("options") || space.contains("changing")) {
    throw BadInput(fmt::format("{} takes a name or a choice(...) of names", argument));
  }
  return DecodeNames(argument, space.at("options"));
}

Names DecodeRoutes(const char* argument, const Json& hook, const Names& known) {
  if (hook.is_null()) return known;
  if (hook == kOwn) return {std::string(kOwn)};
  Names routes = DecodeChoice(argument, hook);
  for (const std::string& route : routes) {
    RequireKnown(fmt::format("{} route", argument), route, known);
  }
  return routes;
}

Space DecodeDTypes(const Json& space) {
  if (!space.contains("options")) throw BadInput("dtype takes a dtype or a choice(...) of them");
  std::vector<Json> names;
  for (const Json& option : space.at("options")) {
    const auto dtype = option.is_string() ? ParseDType(option.get<std::string>()) : std::nullopt;
    if (!option.is_null() && (!dtype || Info(*dtype).family != Family::kFloat)) {
      throw BadInput(fmt::format(
          "unknown dtype {}; use a floating-point one, such as float32, bfloat16 or float16",
          Dump(option)));
    }
    // "float32" and torch.float32 are one choice.
    const Json name = dtype ? Info(*dtype).name : "";
    if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
  }
  return Space(names, space.value("changing", false));
}

void DecodeArguments(const Json& description, Subject& subject) {
  for (const Json& parameter : description.at("params")) {
    subject.params.push_back(
        {parameter.at("name"), DecodeSpace(parameter), parameter.value("invariant", false)});
  }
  subject.dtype = DecodeDTypes(description.at("dtype"));
  subject.inits = DecodeChoice("init", description.at("init"));
  for (const std::string& init : subject.inits) RequireKnown("init", init, {"eager", "meta"});
  const Json& shard = description.at("shard");
  if (shard == kOwn) {
    subject.shards = {std::string(kOwn)};
  } else if (!shard.is_null()) {
    subject.shards = DecodeChoice("shard", shard);
    for (const std::string& stack : subject.shards) ParseStack(stack);
  }
  subject.loads = DecodeRoutes("load", description.at("load"), LoadRoutes());
  subject.saves = DecodeRoutes("save", description.at("save"), SaveRoutes());
  if (subject.compiled && description.at("save").is_null()) subject.saves.clear();
  if (!description.at("wrappers").is_null()) {
    const Names wrappers = DecodeNames("wrappers", description.at("wrappers"));
    for (const std::string& name : wrappers) RequireKnown("wrapper", name, WrapperRecipes());
    if (shard == kOwn && !wrappers.empty()) {
      throw BadInput("wrappers are drawn only round built-in recipes; apply them in your shard");
    }
    subject.wrappers = wrappers;
  }
  subject.own_save_optimizer = description.at("own_save_optimizer");
  subject.own_reference = description.at("own_reference");
  subject.has_where = description.at("has_where");
  subject.has_weights = description.value("has_weights", false);
  subject.counts_memory = description.value("has_memory_budget", false);
  subject.hooks = description.value("hooks", Names());
  if (const Json strict = description.value("strict", Json()); !strict.is_null())
    subject.strict = strict.get<bool>();
  subject.reshards = description.value("reshards", true);
  if (const Json names = description.value("properties", Json()); !names.is_null()) {
    subject.properties = DecodeNames("properties", names);
  }
  if (const Json names = description.value("supports", Json()); !names.is_null())
    subject.supports = DecodeNames("supports", names);
  subject.ignore = description.value("ignore", Names());
  subject.writes = description.value("writes", Names());
  subject.where_names_world =
      description.value("where_names_world", subject.compiled) && subject.has_where;
  subject.is_mapping = description.value("is_mapping", false);
  subject.drops = description.value("drops", Names());
  subject.keeps = description.value("keeps", Names());
  subject.trained = description.value("trained", Names());
  if (subject.is_mapping) subject.shards = {std::string(kOwn)};
  if (subject.is_mapping && description.at("save").is_null()) subject.saves.clear();
  if (description.contains("steps")) {
    const Json& steps = description["steps"];
    if (!steps.is_number_integer() || steps < kTrainerStepsMin || steps > kTrainerStepsMax) {
      throw BadInput(fmt::format("steps takes a whole number from {} to {}, not {}",
                                 kTrainerStepsMin, kTrainerStepsMax, Dump(steps)));
    }
    subject.steps = steps;
    subject.shards = subject.loads = {std::string(kOwn)};
  }
  subject.tolerances = DecodeTolerances(description.at("tolerances"));
}

}  // namespace

Space::Space(int64_t low, int64_t high, bool changing)
    : low_(low), size_(high - low + 1), changing_(changing) {
  SHARDCHECK_ASSERT(size_ > 0);
}

Space::Space(std::vector<Json> options, bool changing)
    : options_(std::move(options)), size_(std::ssize(options_)), changing_(changing) {
  SHARDCHECK_ASSERT(size_ > 0);
}

Json Space::At(int64_t index) const {
  SHARDCHECK_ASSERT(index >= 0 && index < size_);
  return ordered() ? Json(low_ + index) : options_[index];
}

std::optional<int64_t> Space::IndexOf(const Json& value) const {
  if (ordered()) {
    if (!value.is_number_integer() || value < low_ || value >= low_ + size_) return std::nullopt;
    return value.get<int64_t>() - low_;
  }
  const auto found = std::find(options_.begin(), options_.end(), value);
  if (found == options_.end()) return std::nullopt;
  return found - options_.begin();
}

bool Subject::HasChangingSpace() const {
  const auto changes = [](const Parameter& parameter) { return parameter.space.changing(); };
  return dtype.changing() || std::any_of(params.begin(), params.end(), changes);
}

bool IsCompiled(const fs::path& file) { return !file.empty() && file.extension() != ".py"; }

Subject DecodeSubject(const fs::path& file, const Json& description) {
  Subject subject;
  subject.file = file;
  subject.name = description.at("name");
  subject.about = description.value("about", "");
  subject.compiled = description.value("compiled", false);
  Decoding(file.string() + "::" + subject.name, "subject",
           [&] { DecodeArguments(description, subject); });
  return subject;
}

Json EncodeTolerances(const std::vector<ToleranceRule>& rules) {
  Json encoded = Json::array();
  for (const ToleranceRule& rule : rules) {
    encoded.push_back({{"keys", rule.keys},
                       {"dtype", rule.dtype ? Json(Info(*rule.dtype).name) : Json()},
                       {"rtol", rule.tolerance.rtol},
                       {"atol", rule.tolerance.atol}});
  }
  return encoded;
}

std::vector<ToleranceRule> DecodeTolerances(const Json& rules) {
  std::vector<ToleranceRule> decoded;
  for (const Json& rule : rules) {
    const Json dtype = rule.value("dtype", Json());
    decoded.push_back(MakeToleranceRule(rule.at("keys"),
                                        dtype.is_null() ? "" : dtype.get<std::string>(),
                                        {rule.at("rtol"), rule.at("atol")}));
  }
  return decoded;
}

}  // namespace shardcheck
