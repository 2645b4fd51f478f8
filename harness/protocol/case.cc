#include "harness/protocol/case.h"

#include "harness/core/base/text.h"
#include "harness/core/tensor/dtype.h"

namespace shardcheck {
namespace {

Build DecodeBuild(const Json& params, const Json& dtype) {
  if (!params.is_object()) throw BadInput("its params are not an object");
  Build build{params, dtype.is_null() ? "" : dtype.get<std::string>()};
  const std::optional<DType> parsed = ParseDType(build.dtype);
  if (!build.dtype.empty() && (!parsed || Info(*parsed).name != build.dtype)) {
    throw BadInput(fmt::format("unknown dtype '{}'", build.dtype));
  }
  return build;
}

int64_t DecodeBounded(const Json& encoded, const char* field, int64_t low, int64_t high) {
  const Json& value = encoded.at(field);
  if (!value.is_number_integer() || value < low || value > high) {
    throw BadInput(fmt::format("its {} is {}, not a whole number from {} to {}", field,
                               Abridged(Dump(value), 40), low, high));
  }
  return value;
}

Json EncodeDType(const std::string& dtype) { return dtype.empty() ? Json() : Json(dtype); }

}  // namespace

Json EncodeCase(const Case& test_case) {
  Json encoded = {{"property", test_case.property},
                  {"world", test_case.world},
                  {"params", test_case.model.params}};
  if (test_case.saved.params != test_case.model.params) {
    encoded["saved_params"] = test_case.saved.params;
  }
  encoded["dtype"] = EncodeDType(test_case.model.dtype);
  if (test_case.saved.dtype != test_case.model.dtype) {
    encoded["saved_dtype"] = EncodeDType(test_case.saved.dtype);
  }
  encoded["init"] = test_case.meta ? "meta" : "eager";
  encoded["shard"] = test_case.shard;
  encoded["stacks"] = Json::array();
  for (const Stack& stack : test_case.stacks) {
    encoded["stacks"].push_back({{"module", stack.path}, {"recipes", stack.recipes}});
  }
  encoded["route"] = test_case.route;
  encoded["strict"] = test_case.strict;
  encoded["data_seed"] = test_case.data_seed;
  if (!test_case.options.empty()) encoded["options"] = test_case.options;
  for (const Case& earlier : test_case.after) encoded["after"].push_back(EncodeCase(earlier));
  return encoded;
}

Case DecodeCase(const Json& encoded) {
  Case test_case;
  test_case.property = encoded.at("property");
  test_case.world = static_cast<int>(DecodeBounded(encoded, "world", 1, kFakeWorldMax));
  test_case.model = DecodeBuild(encoded.at("params"), encoded.at("dtype"));
  test_case.saved = DecodeBuild(encoded.value("saved_params", encoded.at("params")),
                                encoded.value("saved_dtype", encoded.at("dtype")));
  RequireKnown("init", encoded.at("init").get<std::string>(), {"eager", "meta"});
  test_case.meta = encoded.at("init") == "meta";
  test_case.shard = encoded.at("shard");
  if (test_case.shard != kOwn) ParseStack(test_case.shard);
  if (!encoded.at("stacks").is_array()) throw BadInput("its stacks are not a list");
  for (const Json& stack : encoded.at("stacks")) {
    const Names recipes = ParseStack(Join(stack.at("recipes").get<Names>(), "+"));
    test_case.stacks.push_back({stack.at("module"), recipes});
  }
  if (test_case.stacks.empty() != (test_case.shard == kOwn)) {
    throw BadInput(fmt::format("its stacks do not fit its shard, '{}'", test_case.shard));
  }
  test_case.route = encoded.at("route");
  test_case.strict = encoded.at("strict");
  test_case.data_seed = DecodeBounded(encoded, "data_seed", 0, UINT32_MAX);
  if (encoded.contains("options")) encoded["options"].get_to(test_case.options);
  for (const Json& earlier : encoded.value("after", Json::array())) {
    if (earlier.contains("after")) throw BadInput("an earlier case has earlier cases of its own");
    test_case.after.push_back(DecodeCase(earlier));
  }
  return test_case;
}

Json EncodeStacks(const Stacks& stacks) {
  Json encoded = Json::array();
  for (const Stack& stack : stacks) encoded.push_back(Json::array({stack.path, stack.recipes}));
  return encoded;
}

Stacks DecodeStacks(const Json& encoded) {
  Stacks stacks;
  for (const Json& stack : encoded) stacks.push_back({stack.at(0), stack.at(1).get<Names>()});
  return stacks;
}

std::string DescribeValue(const Json& value) {
  if (value.is_null()) return "None";
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  return value.is_string() ? value.get<std::string>() : Dump(value);
}

std::string DescribeBuilds(const Case& test_case) {
  const auto change = [](const std::string& saved, const std::string& model) {
    return saved == model ? model : saved + "->" + model;
  };
  Names words;
  for (const auto& [name, value] : test_case.model.params.items()) {
    const std::string saved = DescribeValue(test_case.saved.params.value(name, value));
    words.push_back(name + "=" + change(saved, DescribeValue(value)));
  }
  const auto dtype = [](const Build& build) {
    return build.dtype.empty() ? "as-built" : build.dtype;
  };
  words.push_back(change(dtype(test_case.saved), dtype(test_case.model)));
  return Join(words, " ");
}

std::string DescribeStacks(const Stacks& stacks) {
  Names words;
  for (auto stack = stacks.rbegin(); stack != stacks.rend(); ++stack) {
    std::string word = stack->path.empty() ? "model" : "model." + stack->path;
    for (const std::string& recipe : stack->recipes) word = fmt::format("{}({})", recipe, word);
    words.push_back(word);
  }
  return Join(words, " ");
}

}  // namespace shardcheck
