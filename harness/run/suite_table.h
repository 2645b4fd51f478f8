#pragma once

#include <toml++/toml.h>

#include <functional>
#include <optional>
#include <string>

#include "harness/core/base/files.h"
#include "harness/core/base/json.h"
#include "harness/protocol/names.h"

namespace shardcheck {

// The word of `words` that `word` is most likely a slip for, if any is close.
std::optional<std::string> NearestWord(const std::string& word, const Names& words);

// Typed access to one table of a suite. Every method throws BadInput with the file and the line.
class SuiteTable {
 public:
  // Throws if the table has a key outside `keys`. `table` must outlive this.
  SuiteTable(fs::path file, const toml::table& table, const Names& keys);

  // Checks a value and returns it as it should be kept. Its BadInput is given the value's line.
  using Reader = std::function<std::string(const std::string&)>;

  std::string Place() const;
  bool Has(const char* key) const { return table_.contains(key); }
  void Require(const char* key, const char* example) const;

  // These leave `value` as it is if the key is absent.
  void ReadText(const char* key, std::string& value, const Reader& reader = nullptr) const;
  void ReadTexts(const char* key, Names& values, const Reader& reader = nullptr) const;
  void ReadSeconds(const char* key, std::optional<double>& value) const;
  // From `low` to `high`.
  std::optional<int64_t> Integer(const char* key, int64_t low, int64_t high) const;
  std::vector<int64_t> Integers(const char* key, int64_t low, int64_t high) const;
  // A table of values or lists of them, as an object of lists.
  Json ValueLists(const char* key) const;
  std::vector<SuiteTable> Tables(const char* key, const Names& keys) const;

 private:
  [[noreturn]] void Refuse(const toml::node& node, const std::string& problem) const;
  std::string Text(const char* key, const toml::node& node, const Reader& reader) const;
  int64_t Integer(const char* key, const toml::node& node, int64_t low, int64_t high) const;
  const toml::array& List(const char* key, const char* example) const;

  fs::path file_;
  const toml::table& table_;
};

}  // namespace shardcheck
