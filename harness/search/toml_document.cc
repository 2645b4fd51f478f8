#include "harness/search/toml_document.h"

#include <fmt/format.h>

#include <algorithm>

namespace shardcheck {
namespace {

// Where the string or comment that starts at `at` ends.
size_t EndOfText(std::string_view text, size_t at) {
  if (text[at] == '#') return text.find('\n', at);
  const std::string triple(3, text[at]);
  const std::string_view quote = text.substr(at, text.substr(at).starts_with(triple) ? 3 : 1);
  size_t end = at + quote.size();
  while (end < text.size() && !text.substr(end).starts_with(quote)) {
    end += quote[0] == '"' && text[end] == '\\' ? 2 : 1;
  }
  // A long string may end with quotes of its own.
  return quote.size() == 3 ? text.find_first_not_of(quote[0], end) : end + 1;
}

// Each dot of a key is one more level of tables. A statement's are counted together, since inline
// tables nest.
void RequireShallowKeys(std::string_view text) {
  constexpr int kDotsMax = 256;
  int dots = 0;
  int open = 0;
  for (size_t at = 0; at < text.size();) {
    const char c = text[at];
    if (c == '"' || c == '\'' || c == '#') {
      at = EndOfText(text, at);
      continue;
    }
    open += (c == '[' || c == '{' ? 1 : 0) - (c == ']' || c == '}' ? 1 : 0);
    dots = c == '\n' && open <= 0 ? 0 : dots + (c == '.' ? 1 : 0);
    if (dots > kDotsMax) {
      const auto line = 1 + std::count(text.begin(), text.begin() + at, '\n');
      throw toml::parse_error(
          fmt::format("a key has too many parts: a statement may have {} dots outside its strings",
                      kDotsMax)
              .c_str(),
          toml::source_position{static_cast<toml::source_index>(line), 1});
    }
    ++at;
  }
}

}  // namespace

toml::table ParseToml(std::string_view text) {
  RequireShallowKeys(text);
  return toml::parse(text);
}

}  // namespace shardcheck
