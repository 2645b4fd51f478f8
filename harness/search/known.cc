#include "harness/search/known.h"

#include <toml++/toml.h>

#include "harness/core/base/embedded.h"
#include "harness/core/base/version.h"
#include "harness/judge/wording.h"
#include "harness/search/toml_document.h"

namespace shardcheck {
namespace {

constexpr int64_t kKnownFormat = 1;

// A misspelt field would match anything, and so mute too much.
void RequireFields(const toml::table& table, const Names& allowed) {
  for (const auto& [key, value] : table) RequireKnown("field", key.str(), allowed);
}

std::string TextField(const toml::table& table, const char* field, bool required) {
  const std::optional<std::string> text = table[field].value<std::string>();
  if (!text && (required || table.contains(field))) {
    throw BadInput(
        fmt::format("the table at line {} needs text for '{}'", table.source().begin.line, field));
  }
  return text.value_or("");
}

std::vector<const toml::table*> TablesAt(const toml::table& table, const char* field) {
  std::vector<const toml::table*> tables;
  if (!table.contains(field)) return tables;
  if (!table[field].is_array_of_tables())
    throw BadInput(fmt::format("write '{0}' as [[{0}]]", field));
  for (const toml::node& node : *table[field].as_array()) tables.push_back(node.as_table());
  return tables;
}

Symptom ParseSymptom(const toml::table& table) {
  RequireFields(table,
                {"kind", "code", "step", "exception", "message", "empty_collective", "features"});
  Symptom symptom = {.step = TextField(table, "step", false),
                     .exception = TextField(table, "exception", false),
                     .message = TextField(table, "message", false),
                     .empty_collective = TextField(table, "empty_collective", false)};
  if (table.contains("code")) symptom.code = ParseCode(TextField(table, "code", true));
  const std::string implied(symptom.code ? Name(KindOf(*symptom.code)) : "");
  const std::string kind =
      symptom.code && !table.contains("kind") ? implied : TextField(table, "kind", true);
  // A failure is matched when it is first seen, before anything can call it flaky.
  Names kinds = KindNames();
  std::erase(kinds, Name(Kind::kFlaky));
  RequireKnown("kind", kind, kinds);
  if (symptom.code && kind != implied) {
    throw BadInput(fmt::format("the code '{}' is of the kind '{}', not '{}'", Name(*symptom.code),
                               implied, kind));
  }
  symptom.kind = static_cast<Kind>(std::find(KindNames().begin(), KindNames().end(), kind) -
                                   KindNames().begin());
  if (!table.contains("features")) return symptom;
  const toml::array* features = table["features"].as_array();
  if (features == nullptr || !(features->empty() || features->is_homogeneous<std::string>())) {
    throw BadInput("'features' must be a list of words");
  }
  for (const toml::node& feature : *features) symptom.features.insert(feature.as_string()->get());
  for (const std::string& feature : symptom.features) RequireFeature(feature);
  return symptom;
}

KnownBug ParseBug(const toml::table& table) {
  RequireFields(table, {"id", "title", "link", "releases", "fixed_in", "symptom"});
  KnownBug bug{TextField(table, "id", true), TextField(table, "title", true),
               TextField(table, "link", false), TextField(table, "releases", false),
               TextField(table, "fixed_in", false)};
  if (table.contains("fixed_in") && !ParseVersion(bug.fixed_in))
    throw BadInput(fmt::format("'{}' has a fixed_in that is no version, as \"2.6.0\" is", bug.id));
  for (const toml::table* symptom : TablesAt(table, "symptom"))
    bug.symptoms.push_back(ParseSymptom(*symptom));
  if (bug.symptoms.empty()) throw BadInput(fmt::format("'{}' has no [[bug.symptom]]", bug.id));
  return bug;
}

bool HasEmptyCollective(const Finding& finding, const std::string& op) {
  const auto is_it = [&](const std::optional<Call>& call) {
    return call && call->op == op && call->count == 0;
  };
  return std::any_of(finding.details.begin(), finding.details.end(), [&](const Detail& detail) {
    const auto* where = std::get_if<Whereabouts>(&detail);
    return where != nullptr && (is_it(where->waits_in) || is_it(where->last_call));
  });
}

}  // namespace

bool Symptom::Matches(const Finding& finding, const Features& case_features) const {
  return kind == finding.kind() && code.value_or(finding.code) == finding.code &&
         (step.empty() || step == finding.step) &&
         (exception.empty() || exception == finding.error_type) &&
         (empty_collective.empty() || HasEmptyCollective(finding, empty_collective)) &&
         HasAll(case_features, features) &&
         (message.empty() || Explain(finding).message.find(message) != std::string::npos);
}

void MarkFixed(std::vector<KnownBug>& bugs, std::string_view torch_version) {
  const std::optional<PackageVersion> torch = ParseVersion(torch_version);
  for (KnownBug& bug : bugs) {
    const std::optional<PackageVersion> fix = ParseVersion(bug.fixed_in);
    bug.fixed = torch && fix && std::is_gteq(CompareAge(*torch, *fix));
  }
}

std::string DescribeReturn(const KnownBug& bug) {
  return fmt::format("the known bug {} has returned, though torch {} fixed it: {}", bug.id,
                     bug.fixed_in, bug.title);
}

std::vector<KnownBug> ParseKnownBugs(std::string_view toml, const std::string& name) {
  return Decoding(name, "list of known bugs", [&] {
    toml::table document;
    try {
      document = ParseToml(toml);
    } catch (const toml::parse_error& error) {
      throw BadInput(fmt::format("line {}: {}", error.source().begin.line, error.description()));
    }
    if (document["format"].value<int64_t>() != kKnownFormat) {
      throw BadInput(fmt::format("it needs the line 'format = {}'", kKnownFormat));
    }
    RequireFields(document, {"format", "bug"});
    std::vector<KnownBug> bugs;
    for (const toml::table* bug : TablesAt(document, "bug")) bugs.push_back(ParseBug(*bug));
    return bugs;
  });
}

std::vector<KnownBug> LoadKnownBugs(const std::string& option) {
  if (option == "none") return {};
  if (option.empty()) return ParseKnownBugs(EmbeddedFiles().at("suites/known.toml"), "known.toml");
  return ParseKnownBugs(ReadFile(option), option);
}

}  // namespace shardcheck
