#include "harness/run/suite_table.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "harness/core/base/errors.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::optional<std::string> NearestWord(const std::string& word, const Names& words) {
  std::optional<std::string> nearest;
  size_t least = std::max<size_t>(2, word.size() * 2 / 5) + 1;
  for (const std::string& candidate : words) {
    if (const size_t distance = EditDistance(word, candidate); distance < least) {
      nearest = candidate;
      least = distance;
    }
  }
  return nearest;
}

SuiteTable::SuiteTable(fs::path file, const toml::table& table, const Names& keys)
    : file_(std::move(file)), table_(table) {
  for (const auto& [key, value] : table) {
    const std::string name(key.str());
    if (Contains(keys, name)) continue;
    const std::optional<std::string> nearest = NearestWord(name, keys);
    Refuse(value, fmt::format("unknown key '{}'; {}", name,
                              nearest ? fmt::format("did you mean '{}'?", *nearest)
                                      : "this table takes " + Join(keys, ", ")));
  }
}

std::string SuiteTable::Place() const {
  return fmt::format("{}:{}", file_.string(), table_.source().begin.line);
}

void SuiteTable::Refuse(const toml::node& node, const std::string& problem) const {
  throw BadInput(fmt::format("{}:{}: {}", file_.string(), node.source().begin.line, problem));
}

void SuiteTable::Require(const char* key, const char* example) const {
  if (!Has(key)) Refuse(table_, fmt::format("'{0}' is missing; add {0} = {1}", key, example));
}

std::string SuiteTable::Text(const char* key, const toml::node& node, const Reader& reader) const {
  if (!node.is_string() || node.as_string()->get().empty()) {
    Refuse(node, fmt::format("'{}' takes text in quotes", key));
  }
  try {
    return reader ? reader(node.as_string()->get()) : node.as_string()->get();
  } catch (const BadInput& error) {
    Refuse(node, error.what());
  }
}

int64_t SuiteTable::Integer(const char* key, const toml::node& node, int64_t low,
                            int64_t high) const {
  if (!node.is_integer() || node.as_integer()->get() < low || node.as_integer()->get() > high) {
    Refuse(node,
           fmt::format("'{}' takes a whole number from {} to {}, without quotes", key, low, high));
  }
  return node.as_integer()->get();
}

const toml::array& SuiteTable::List(const char* key, const char* example) const {
  const toml::node& node = *table_.get(key);
  if (!node.is_array()) Refuse(node, fmt::format("'{0}' takes a list: {0} = {1}", key, example));
  return *node.as_array();
}

void SuiteTable::ReadText(const char* key, std::string& value, const Reader& reader) const {
  if (Has(key)) value = Text(key, *table_.get(key), reader);
}

void SuiteTable::ReadTexts(const char* key, Names& values, const Reader& reader) const {
  if (!Has(key)) return;
  values.clear();
  for (const toml::node& node : List(key, "[\"...\"]")) values.push_back(Text(key, node, reader));
}

void SuiteTable::ReadSeconds(const char* key, std::optional<double>& value) const {
  if (!Has(key)) return;
  value = table_[key].is_number() ? table_[key].value<double>() : std::nullopt;
  if (!value || !std::isfinite(*value) || *value <= 0) {
    Refuse(*table_.get(key),
           fmt::format("'{}' takes a positive number of seconds, without quotes", key));
  }
}

std::optional<int64_t> SuiteTable::Integer(const char* key, int64_t low, int64_t high) const {
  if (!Has(key)) return std::nullopt;
  return Integer(key, *table_.get(key), low, high);
}

std::vector<int64_t> SuiteTable::Integers(const char* key, int64_t low, int64_t high) const {
  std::vector<int64_t> values;
  if (!Has(key)) return values;
  for (const toml::node& node : List(key, "[1, 2]"))
    values.push_back(Integer(key, node, low, high));
  return values;
}

Json SuiteTable::ValueLists(const char* key) const {
  if (!Has(key)) return Json::object();
  const toml::node& node = *table_.get(key);
  if (!node.is_table())
    Refuse(node, fmt::format("'{0}' takes a table: {0} = {{ rows = [1, 2] }}", key));
  std::ostringstream text;
  text << toml::json_formatter(node);
  Json lists = Json::parse(text.str());
  for (Json& values : lists) {
    if (!values.is_array()) values = Json::array({values});
  }
  return lists;
}

std::vector<SuiteTable> SuiteTable::Tables(const char* key, const Names& keys) const {
  std::vector<SuiteTable> tables;
  if (!Has(key)) return tables;
  const toml::node& node = *table_.get(key);
  if (!node.is_array_of_tables()) Refuse(node, fmt::format("write '{0}' as [[{0}]]", key));
  for (const toml::node& table : *node.as_array()) {
    tables.emplace_back(file_, *table.as_table(), keys);
  }
  return tables;
}

}  // namespace shardcheck
