#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace shardcheck {

// One value of a JSON document. A container comes before what it holds.
struct JsonItem {
  enum class Type : uint8_t { kObject, kArray, kText, kInteger, kReal, kOther };

  // The keys that lead to it. An array's items have an empty key.
  const std::vector<std::string>& path;
  Type type;
  std::string_view text;
  int64_t integer = 0;
  // Set for both kinds of number.
  double real = 0;

  // Throws BadInput unless it is a whole number from 0 up.
  int64_t Count() const;
};

// Visits the values of a JSON object in order, in linear time and without building it: a header
// can have millions of keys. Throws BadInput, which calls the text `what`.
void ScanJsonObject(std::string_view text, std::string_view what,
                    const std::function<void(const JsonItem&)>& visit);

}  // namespace shardcheck
