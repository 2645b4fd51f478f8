#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shardcheck {

// Spells control characters as escapes, so that a user's text cannot steer a terminal.
// Newlines stay.
std::string Printable(std::string_view text);

// Quotes `word` for a POSIX shell if it needs it.
std::string ShellWord(std::string_view word);

// `name` with everything but letters, digits, '_' and '-' replaced.
std::string FileName(std::string_view name);

std::vector<std::string> Split(std::string_view text, char separator);
std::string Join(const std::vector<std::string>& parts, std::string_view separator);

// "1 rank", "2 ranks".
std::string Counted(int64_t count, std::string_view noun);

// "row 2", "rows 0-3, 7". Keeps the order given, and cuts a long list short.
std::string Numbered(std::string_view noun, const std::vector<int64_t>& numbers);
std::string Numbered(std::string_view noun, const std::vector<int>& numbers);

// "'a', 'b' and 3 more".
std::string QuotedFew(const std::vector<std::string>& names);

// Cuts `text` to about `bytes_max` at a character's boundary.
std::string Abridged(std::string_view text, size_t bytes_max);

// Whether `key` is one of `globs`, or matches one as a shell's pattern.
bool MatchesAny(const std::vector<std::string>& globs, const std::string& key);

}  // namespace shardcheck
