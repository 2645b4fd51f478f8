#include "harness/checkpoint/formats/file_series.h"

#include <algorithm>
#include <charconv>

namespace shardcheck {
namespace {

constexpr const char* kDigits = "0123456789";
constexpr const char* kSeparators = "-_.=";

struct NumberInName {
  size_t start;
  size_t end;
  int64_t value;
  // The text on either side, without separators.
  std::string_view before;
  std::string_view after;
};

std::vector<NumberInName> NumbersIn(std::string_view name) {
  std::vector<NumberInName> numbers;
  for (size_t start = name.find_first_of(kDigits); start != std::string_view::npos;) {
    const size_t end = std::min(name.size(), name.find_first_not_of(kDigits, start));
    const std::string_view before = name.substr(0, start);
    NumberInName number{
        start, end, 0, before.substr(0, before.find_last_not_of(kSeparators) + 1),
        name.substr(std::min(name.size(), name.find_first_not_of(kSeparators, end)))};
    if (std::from_chars(&name[start], name.data() + end, number.value).ec == std::errc()) {
      numbers.push_back(number);
    }
    start = name.find_first_of(kDigits, end);
  }
  return numbers;
}

}  // namespace

std::string FileSeries::Pattern() const {
  const bool is_single =
      names.size() == 1 && total.value_or(1) == 1 && numbering != Numbering::kOpenParts;
  return is_single ? names.begin()->second : prefix + "*" + suffix;
}

std::string FileSeries::NameOf(int64_t number) const {
  const size_t width = names.begin()->second.size() - prefix.size() - suffix.size();
  const bool padded = width > std::to_string(names.begin()->first).size();
  return fmt::format("{}{:0{}}{}", prefix, number, padded ? width : 1, suffix);
}

std::vector<fs::path> FileSeries::Complete(int64_t start) const {
  std::vector<fs::path> paths;
  for (const auto& [number, name] : names) {
    if (total && number - start >= *total) {
      throw BadFile(folder / name, "its number is too high: is it from another save?");
    }
    if (number != start + std::ssize(paths)) break;
    paths.push_back(folder / name);
  }
  if (paths.size() == names.size() && std::ssize(paths) >= total.value_or(0)) return paths;
  throw BadFile(folder / NameOf(start + std::ssize(paths)), "it is missing");
}

std::vector<FileSeries> GroupIntoSeries(const fs::path& folder,
                                        const std::vector<std::string>& names) {
  using Numbering = FileSeries::Numbering;
  std::map<std::tuple<std::string, std::string, bool>, FileSeries> by_pattern;
  for (const std::string& name : names) {
    const std::vector<NumberInName> numbers = NumbersIn(name);
    const auto first_where = [&](auto holds) {
      return std::find_if(numbers.begin(), numbers.end(), holds);
    };
    auto number = first_where([](const auto& n) { return n.before.ends_with("rank"); });
    const bool ranked = number != numbers.end();
    FileSeries series{folder, name, "", ranked ? Numbering::kRanks : Numbering::kUnknown};
    if (!ranked) number = first_where([](const auto& n) { return n.after.starts_with("of"); });
    if (number == numbers.end() && numbers.size() == 2 && numbers[0].before == "hf_model") {
      number = numbers.begin();
      series.numbering = Numbering::kOpenParts;
    }
    if (number == numbers.end() && !numbers.empty()) --number;
    int64_t value = 0;
    if (number != numbers.end()) {
      value = number->value;
      series.prefix = name.substr(0, number->start);
      series.suffix = name.substr(number->end);
      const auto total = first_where([&](const NumberInName& n) {
        const bool follows = &n == &*number + 1 && number->after.starts_with("of");
        return follows || (ranked && n.before.ends_with("world_size"));
      });
      if (total != numbers.end()) series.total = total->value;
      if (series.total && !ranked) series.numbering = Numbering::kParts;
    }
    auto [group, is_new] = by_pattern.try_emplace({series.prefix, series.suffix, false}, series);
    // "rank_1" and "rank_01" are not one file.
    if (group->second.names.contains(value))
      group = by_pattern.try_emplace({name, "", true}, series).first;
    group->second.names[value] = name;
  }
  std::vector<FileSeries> all;
  for (auto& [pattern, series] : by_pattern) all.push_back(std::move(series));
  return all;
}

}  // namespace shardcheck
