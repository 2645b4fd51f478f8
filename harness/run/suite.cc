#include "harness/run/suite.h"

#include <algorithm>
#include <climits>

#include "harness/core/base/text.h"
#include "harness/run/named_target.h"
#include "harness/run/suite_table.h"
#include "harness/search/toml_document.h"
#include "properties/property.h"

namespace shardcheck {
namespace {

constexpr int64_t kSuiteFormat = 1;

// The keys that a suite gives as defaults and a check may override, and `more`.
Names SettingKeys(const Names& more) {
  Names keys = {"python",  "ranks", "device",  "world",      "properties", "cases", "time",
                "timeout", "seed",  "require", "tolerances", "known",      "saved", "when"};
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

// `name` as seen from the current folder. It must be there.
std::string Existing(const fs::path& folder, const std::string& name) {
  if (name.empty()) throw BadInput("a target starts with a file: \"subjects.py::name\"");
  const fs::path path = folder / name;
  std::error_code ignored;
  if (fs::exists(path, ignored)) return path;
  Names neighbours;
  for (const auto& entry : fs::directory_iterator(fs::absolute(path).parent_path(), ignored)) {
    neighbours.push_back(entry.path().filename());
  }
  const std::optional<std::string> nearest = NearestWord(path.filename(), neighbours);
  throw BadInput(fmt::format("{} does not exist; {}", path.string(),
                             nearest ? fmt::format("did you mean '{}'?", *nearest)
                                     : "paths are relative to the suite's folder"));
}

SuiteTable::Reader OneOf(const char* what, Names names) {
  return [what, names = std::move(names)](const std::string& word) {
    RequireKnown(what, word, names);
    return word;
  };
}

std::string PropertyName(const std::string& name) { return FindProperty(name).name; }

// Each of a list's texts as `parse` reads it, so that its BadInput is given the text's line.
template <typename Parse>
auto ReadList(const SuiteTable& table, const char* key, Parse parse) {
  std::vector<decltype(parse(""))> items;
  Names texts;
  table.ReadTexts(key, texts, [&](const std::string& text) {
    items.push_back(parse(text));
    return text;
  });
  return items;
}

void ReadSettings(const SuiteTable& table, const fs::path& folder, SuiteCheck& check) {
  Request& request = check.request;
  table.ReadText("python", request.python, [&](const std::string& name) {
    return name.find('/') == std::string::npos ? name : Existing(folder, name);
  });
  table.ReadText("known", request.known, [&](const std::string& name) {
    return name == "none" ? name : Existing(folder, name);
  });
  table.ReadText("saved", request.saved_folder,
                 [&](const std::string& name) { return Existing(folder, name); });
  table.ReadText("ranks", request.ranks, OneOf("kind of ranks", KindsOfRanks()));
  table.ReadText("device", request.device, OneOf("device", {"cpu", "cuda"}));
  if (table.Has("world")) {
    const std::vector<int64_t> worlds = table.Integers("world", 1, kFakeWorldMax);
    request.worlds.assign(worlds.begin(), worlds.end());
  }
  if (table.Has("properties")) {
    request.properties =
        ReadList(table, "properties", [](const std::string& name) { return &FindProperty(name); });
  }
  if (table.Has("require")) request.requirements = {};
  for (const Requirements& one : ReadList(table, "require", Requirements::Parse)) {
    request.requirements.Add(one);
  }
  if (table.Has("tolerances"))
    request.tolerances = ReadList(table, "tolerances", ParseToleranceRule);
  if (const auto cases = table.Integer("cases", 1, INT_MAX)) request.cases = *cases;
  if (const auto seed = table.Integer("seed", 0, INT64_MAX)) request.given_seed = *seed;
  table.ReadSeconds("time", request.time_seconds);
  table.ReadSeconds("timeout", request.timeout_seconds);
  for (const Condition& one : ReadList(table, "when", ParseCondition)) check.when.push_back(one);
}

SuiteCheck ReadCheck(const SuiteTable& table, const fs::path& folder, SuiteCheck check) {
  check.place = table.Place();
  check.request.targets_folder = folder;
  check.request.replays_saved = true;
  ReadSettings(table, folder, check);
  table.Require("subjects", "[\"subjects.py\"]");
  Names written;
  table.ReadTexts("subjects", check.request.targets, [&](const std::string& target) {
    written.push_back(target);
    const std::string source = SplitTarget(target).source;
    if (IsNamedTarget(source, folder)) return target;
    return Existing(folder, source) + target.substr(source.size());
  });
  if (written.empty()) throw BadInput(check.place + ": 'subjects' needs at least one file");
  table.ReadText("name", check.name);
  table.ReadText("goldens", check.goldens,
                 [&](const std::string& name) { return Existing(folder, name); });
  check.title = check.name.empty() ? Join(written, ", ") : check.name;
  return check;
}

SuiteFailure ReadExpectedFailure(const SuiteTable& table) {
  SuiteFailure failure = {{table.Place()}};
  table.Require("subject", "\"its_name\"");
  table.Require("reason", "\"why it fails\"");
  // Shards divide a subject's properties, so none could say that all of them now pass.
  table.Require("property", "\"load\"");
  table.ReadText("check", failure.check);
  table.ReadText("subject", failure.subject);
  table.ReadText("reason", failure.reason);
  table.ReadText("property", failure.property, PropertyName);
  table.ReadText("kind", failure.kind, OneOf("kind", KindNames()));
  table.ReadText("code", failure.code, OneOf("code", CodeNames()));
  table.ReadTexts("keys", failure.keys);
  failure.params = table.ValueLists("params");
  failure.when = ReadList(table, "when", ParseCondition);
  return failure;
}

}  // namespace

Suite ReadSuite(const fs::path& path) {
  toml::table document;
  try {
    document = ParseToml(ReadFile(path));
  } catch (const toml::parse_error& error) {
    throw BadInput(
        fmt::format("{}:{}: {}", path.string(), error.source().begin.line, error.description()));
  }
  if (const int64_t format = document["format"].value_or(kSuiteFormat); format > kSuiteFormat) {
    throw BadInput(
        fmt::format("{} has format {}, which needs a later shardcheck", path.string(), format));
  }
  const SuiteTable top(path, document, SettingKeys({"format", "check", "expected_failure"}));
  top.Require("format", "1");
  top.Integer("format", 1, kSuiteFormat);
  SuiteCheck defaults;
  ReadSettings(top, path.parent_path(), defaults);

  Suite suite;
  for (const SuiteTable& table :
       top.Tables("check", SettingKeys({"name", "subjects", "goldens"}))) {
    SuiteCheck check = ReadCheck(table, path.parent_path(), defaults);
    // A baseline tells checks apart by name.
    const auto is_taken = [&](const SuiteCheck& other) { return other.title == check.title; };
    if (std::any_of(suite.checks.begin(), suite.checks.end(), is_taken)) {
      throw BadInput(fmt::format("{}: an earlier check is also '{}'; add name = \"...\"",
                                 check.place, check.title));
    }
    suite.checks.push_back(std::move(check));
  }
  if (suite.checks.empty()) {
    throw BadInput(path.string() +
                   ":1: there is no check; add [[check]] with subjects = [\"...\"]");
  }
  for (const SuiteTable& table : top.Tables(
           "expected_failure",
           {"subject", "property", "kind", "code", "keys", "params", "check", "reason", "when"})) {
    suite.expected_failures.push_back(ReadExpectedFailure(table));
  }
  return suite;
}

Request RequestFor(const SuiteCheck& check, Request given, size_t checks) {
  const Request& own = check.request;
  given.targets = own.targets;
  given.targets_folder = own.targets_folder;
  given.replays_saved = own.replays_saved;
  given.saved_folder = own.saved_folder;
  for (const auto text : {&Request::python, &Request::ranks, &Request::device, &Request::known}) {
    if ((given.*text).empty()) given.*text = own.*text;
  }
  if (given.worlds.empty()) given.worlds = own.worlds;
  if (given.properties.empty()) given.properties = own.properties;
  if (!given.given_seed) given.given_seed = own.given_seed;
  if (!given.timeout_seconds) given.timeout_seconds = own.timeout_seconds;
  given.requirements.Add(own.requirements);
  given.tolerances.insert(given.tolerances.end(), own.tolerances.begin(), own.tolerances.end());
  if (given.time_seconds) {
    *given.time_seconds /= static_cast<double>(checks);
  } else if (!given.cases) {
    given.time_seconds = own.time_seconds;
    given.cases = own.cases;
  }
  return given;
}

}  // namespace shardcheck
