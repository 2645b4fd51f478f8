#include "harness/libtorch/subject/catalog.h"

#include <algorithm>
#include <optional>
#include <set>

#include "harness/libtorch/reference/convert.h"
#include "harness/libtorch/reference/require.h"
#include "harness/libtorch/world/failure_sink.h"
#include "harness/protocol/names.h"

namespace shardcheck::internal {
namespace {

struct Registration {
  std::string name;
  AnySubject (*declare)();
  std::optional<AnySubject> subject;
};

std::vector<Registration>& Registrations() {
  static std::vector<Registration> registrations;
  return registrations;
}

AnySubject Declare(const Registration& registration) {
  try {
    AnySubject subject = registration.declare();
    Require(subject.build && subject.state && subject.load, "it needs build, state and load");
    Require(!subject.dtypes.empty(), "it needs at least one dtype");
    std::set<std::string> names;
    for (const auto& [name, space] : subject.params) {
      Require(!name.empty(), "a parameter has no name");
      Require(names.insert(name).second, "it has two parameters called '", name, "'");
      Require(space.low <= space.high, "the space of '", name, "' is empty");
    }
    return subject;
  } catch (...) {
    Refuse("the subject '", registration.name, "': ", CurrentException().text);
  }
}

Json DescribeSpace(const std::string& name, const ParamSpace& space) {
  Json described = {{"name", name}, {"changing", space.changing}};
  if (space.options.empty()) described.update({{"low", space.low}, {"high", space.high}});
  for (const ParamValue& option : space.options) {
    const Json value = std::visit([](const auto& held) { return Json(held); }, option);
    Json& options = described["options"];
    if (std::find(options.begin(), options.end(), value) == options.end()) options.push_back(value);
  }
  return described;
}

Json DescribeSubject(const std::string& name, const AnySubject& subject) {
  Json params = Json::array();
  for (const auto& [key, space] : subject.params) params.push_back(DescribeSpace(key, space));
  Names dtypes;
  for (const at::ScalarType dtype : subject.dtypes)
    dtypes.emplace_back(Info(FromTorch(dtype)).name);
  Json tolerances = Json::array();
  for (const KeyTolerance& rule : subject.tolerances) {
    tolerances.push_back({{"keys", rule.keys}, {"rtol", rule.rtol}, {"atol", rule.atol}});
  }
  return {{"name", name},
          {"compiled", true},
          {"params", params},
          {"dtype", {{"options", dtypes}, {"changing", subject.changing_dtype}}},
          {"init", {{"options", Names{"eager"}}}},
          {"shard", kOwn},
          {"load", kOwn},
          {"save", subject.save ? Json(kOwn) : Json()},
          {"wrappers", nullptr},
          {"own_save_optimizer", false},
          {"own_reference", subject.reference != nullptr},
          {"has_where", subject.where != nullptr},
          {"tolerances", tolerances}};
}

}  // namespace

bool RegisterSubject(const char* name, AnySubject (*declare)()) {
  Registrations().push_back({name, declare, std::nullopt});
  serve_subjects = ServeSubjects;
  return true;
}

const AnySubject& FindSubject(const std::string& name) {
  for (Registration& registration : Registrations()) {
    if (registration.name != name) continue;
    if (!registration.subject) registration.subject = Declare(registration);
    return *registration.subject;
  }
  Refuse("there is no subject '", name, "'");
}

Json DescribeSubjects() {
  Json subjects = Json::array();
  std::set<std::string> names;
  for (const Registration& registration : Registrations()) {
    const std::string& name = registration.name;
    Require(names.insert(name).second, "two subjects are called '", name, "'");
    subjects.push_back(DescribeSubject(name, FindSubject(name)));
  }
  return subjects;
}

Params DecodeParams(const Json& params) {
  std::map<std::string, ParamValue> values;
  for (const auto& [name, value] : params.items()) {
    if (value.is_boolean()) {
      values.emplace(name, value.get<bool>());
    } else if (value.is_number_integer()) {
      values.emplace(name, value.get<int64_t>());
    } else if (value.is_number()) {
      values.emplace(name, value.get<double>());
    } else if (value.is_string()) {
      values.emplace(name, value.get<std::string>());
    } else {
      Refuse("the parameter '", name, "' is ", Dump(value), ", which a C++ subject cannot take");
    }
  }
  return Params(std::move(values));
}

}  // namespace shardcheck::internal
