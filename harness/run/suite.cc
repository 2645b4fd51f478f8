#include "harness/run/suite.h"

#include <algorithm>
#include <climits>

#include "harness/core/base/text.h"
#include "harness/run/named_target.h"
#include "harness/run/requirements.h"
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

void ReadConditions(const SuiteTable& table, std::vector<Condition>& when) {
  Names texts;
  table.ReadTexts("when", texts, [&](const std::string& text) {
    when.push_back(ParseCondition(text));
    return text;
  });
}

void ReadJoined(const SuiteTable& table, const char* key, std::string& list,
                const SuiteTable::Reader& reader) {
  Names items;
  table.ReadTexts(key, items, reader);
  if (table.Has(key)) list = Join(items, ",");
}

void ReadSettings(const SuiteTable& table, const fs::path& folder, SuiteCheck& check) {
  table.ReadText("python", check.python, [&](const std::string& name) {
    return name.find('/') == std::string::npos ? name : Existing(folder, name);
  });
  table.ReadText("known", check.known, [&](const std::string& name) {
    return name == "none" ? name : Existing(folder, name);
  });
  table.ReadText("saved", check.saved,
                 [&](const std::string& name) { return Existing(folder, name); });
  table.ReadText("ranks", check.ranks, OneOf("kind of ranks", KindsOfRanks()));
  table.ReadText("device", check.device, OneOf("device", {"cpu", "cuda"}));
  if (table.Has("world")) {
    check.worlds = fmt::format("{}", fmt::join(table.Integers("world", 1, kFakeWorldMax), ","));
  }
  ReadJoined(table, "properties", check.properties, PropertyName);
  ReadJoined(table, "require", check.requirements, [](const std::string& word) {
    const Requirements checked(word);
    return word;
  });
  table.ReadTexts("tolerances", check.tolerances, [](const std::string& rule) {
    ParseToleranceRule(rule);
    return rule;
  });
  if (const auto cases = table.Integer("cases", 1, INT_MAX)) check.cases = *cases;
  if (const auto seed = table.Integer("seed", 0, INT64_MAX)) check.seed = *seed;
  table.ReadSeconds("time", check.time_seconds);
  table.ReadSeconds("timeout", check.timeout_seconds);
  ReadConditions(table, check.when);
}

SuiteCheck ReadCheck(const SuiteTable& table, const fs::path& folder, SuiteCheck check) {
  check.place = table.Place();
  check.folder = folder;
  ReadSettings(table, folder, check);
  table.Require("subjects", "[\"subjects.py\"]");
  Names written;
  table.ReadTexts("subjects", check.subjects, [&](const std::string& target) {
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

ExpectedFailure ReadExpectedFailure(const SuiteTable& table) {
  ExpectedFailure failure{table.Place()};
  table.Require("subject", "\"its_name\"");
  table.Require("reason", "\"why it fails\"");
  // Shards divide a subject's properties, so none could say that all of them now pass.
  table.Require("property", "\"load\"");
  table.ReadText("check", failure.check);
  table.ReadText("subject", failure.subject);
  table.ReadText("reason", failure.reason);
  table.ReadText("property", failure.property, PropertyName);
  table.ReadText("kind", failure.kind, OneOf("kind", KindNames()));
  ReadConditions(table, failure.when);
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
  for (const SuiteTable& table :
       top.Tables("expected_failure", {"subject", "property", "kind", "check", "reason", "when"})) {
    suite.expected_failures.push_back(ReadExpectedFailure(table));
  }
  return suite;
}

}  // namespace shardcheck
