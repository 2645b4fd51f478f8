#include "harness/core/base/text.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <bit>
#include <cctype>

namespace shardcheck {

std::string Printable(std::string_view text) {
  std::string safe;
  // The bytes that the current UTF-8 character still has to come.
  int continuations = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    const bool continues = (byte & 0xC0) == 0x80;
    const bool stray = continues && continuations == 0;
    continuations =
        continues ? std::max(0, continuations - 1) : std::max(0, std::countl_one(byte) - 1);
    if (byte == 0xC2 && next >= 0x80 && next <= 0x9F) {
      safe += fmt::format("\\u{:04x}", next);
      ++i;
      continuations = 0;
    } else if ((byte < 0x20 && byte != '\n') || byte == 0x7F || stray) {
      safe += fmt::format("\\x{:02x}", byte);
    } else {
      safe += text[i];
    }
  }
  return safe;
}

std::string ShellWord(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./:,=+@").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), is_plain)) return std::string(word);
  return "'" + Join(Split(word, '\''), "'\\''") + "'";
}

std::string FileName(std::string_view name) {
  std::string safe(name);
  const auto is_odd = [](unsigned char c) { return c < 0x80 && std::isalnum(c) == 0 && c != '-'; };
  std::replace_if(safe.begin(), safe.end(), is_odd, '_');
  return safe;
}

std::vector<std::string> Split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == separator) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

std::string Join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string Counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string Numbered(std::string_view noun, const std::vector<int64_t>& numbers) {
  constexpr size_t kSpansMax = 6;
  std::vector<std::string> spans;
  for (size_t first = 0; first < numbers.size();) {
    if (spans.size() == kSpansMax) {
      spans.emplace_back("...");
      break;
    }
    size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    spans.push_back(first == last ? std::to_string(numbers[first])
                                  : fmt::format("{}-{}", numbers[first], numbers[last]));
    first = last + 1;
  }
  return fmt::format("{}{} {}", noun, numbers.size() == 1 ? "" : "s", Join(spans, ", "));
}

std::string Numbered(std::string_view noun, const std::vector<int>& numbers) {
  return Numbered(noun, std::vector<int64_t>(numbers.begin(), numbers.end()));
}

std::string QuotedFew(const std::vector<std::string>& names) {
  constexpr size_t kNamesMax = 3;
  std::vector<std::string> quoted;
  for (size_t i = 0; i < std::min(names.size(), kNamesMax); ++i) {
    quoted.push_back("'" + names[i] + "'");
  }
  const size_t rest = names.size() - quoted.size();
  return Join(quoted, ", ") + (rest > 0 ? fmt::format(" and {} more", rest) : "");
}

std::string Abridged(std::string_view text, size_t bytes_max) {
  if (text.size() <= bytes_max) return std::string(text);
  while (bytes_max > 0 && (static_cast<unsigned char>(text[bytes_max]) & 0xC0) == 0x80) --bytes_max;
  return std::string(text.substr(0, bytes_max)) + "...";
}

bool MatchesAny(const std::vector<std::string>& globs, const std::string& key) {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return glob == key || fnmatch(glob.c_str(), key.c_str(), 0) == 0;
  });
}

}  // namespace shardcheck
