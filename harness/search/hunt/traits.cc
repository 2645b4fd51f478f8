#include "harness/search/hunt/traits.h"

#include <algorithm>
#include <cctype>

#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

constexpr size_t kGistWordsMax = 8;

std::string Layer(const std::string& recipe) {
  return Contains(WrapperRecipes(), recipe) ? recipe : "sharding";
}

void AddStackTraits(const Stacks& stacks, Features& traits) {
  for (const Stack& outer : stacks) {
    for (size_t i = 0; i < outer.recipes.size(); ++i) {
      const std::string layer = Layer(outer.recipes[i]);
      if (layer != "sharding" || !outer.path.empty())
        traits.insert(layer == "sharding" ? "units" : layer);
      for (const Stack& inner : stacks) {
        const size_t depth = inner.path == outer.path           ? i
                             : IsWithin(inner.path, outer.path) ? inner.recipes.size()
                                                                : 0;
        for (size_t j = 0; j < depth; ++j) {
          if (Layer(inner.recipes[j]) != layer)
            traits.insert(layer + ">" + Layer(inner.recipes[j]));
        }
      }
    }
  }
}

bool IsPlainWord(const std::string& word) {
  const auto is_letter = [](char c) { return std::islower(static_cast<unsigned char>(c)) != 0; };
  return word.size() > 1 && std::isalpha(static_cast<unsigned char>(word[0])) != 0 &&
         std::all_of(word.begin() + 1, word.end(), is_letter);
}

}  // namespace

Features Traits(const Case& test_case) {
  Features traits;
  for (const auto& [name, value] : test_case.model.params.items()) {
    if (value.is_string()) traits.insert(name + "=" + value.get<std::string>());
  }
  for (const auto& [name, value] : NamedOptions(test_case)) traits.insert(name + "=" + value);
  AddStackTraits(test_case.stacks, traits);
  if (test_case.meta) traits.insert("meta");
  if (!test_case.strict) traits.insert("lenient");
  return traits;
}

Features NeedsOf(const Case& smallest) {
  Features needs = Traits(smallest);
  // These say only which tensor or world was taken, and any other may do as well.
  std::erase_if(needs, [](const std::string& trait) {
    return trait.starts_with("entry=") || trait.starts_with("saved_world=");
  });
  return needs;
}

Features ChoicesIn(const Features& traits) {
  Features choices;
  for (const std::string& trait : traits) {
    const bool apart = trait == "damage=missing" || trait == "damage=extra";
    const bool freezes = trait == "history=freeze" || trait == "dtypes=mixed_frozen";
    choices.insert(apart ? trait : freezes ? "frozen" : trait.substr(0, trait.find('=')));
  }
  return choices;
}

Features Words(const Case& test_case) {
  Features words = Traits(test_case);
  words.insert({"property=" + test_case.property, "shard=" + test_case.shard,
                "route=" + test_case.route, fmt::format("world={}", test_case.world)});
  return words;
}

std::string Gist(const Finding& finding) {
  if (finding.code != Code::kRaised) return finding.Signature();
  // One place can raise for many reasons. load_state_dict gives its own on the second line, and
  // there quotes any exception that it caught.
  std::string text = std::get<Whereabouts>(finding.details.front()).error_text;
  std::replace(text.begin(), text.end(), '\t', ' ');
  const Names lines = Split(text, '\n');
  std::string reason = lines.size() > 1 && lines[0].ends_with(':') ? lines[1] : lines[0];
  constexpr std::string_view kCaught = "exception occurred : (";
  if (const size_t at = reason.find(kCaught); at != std::string::npos)
    reason.erase(0, at + kCaught.size() + 1);
  Names words;
  for (const std::string& word : Split(reason, ' ')) {
    if (word.find_first_of("'\"`[({.") != std::string::npos && !words.empty()) break;
    if (IsPlainWord(word) && words.size() < kGistWordsMax) words.push_back(word);
  }
  // A bare key tells causes apart only by ending in a private name, which no user gave it.
  if (const std::string last = Split(reason, '.').back(); words.empty() && last.starts_with('_'))
    words.push_back(last);
  // A load may begin by asking for the model's state, so the step says little.
  return fmt::format("{}|{}|{}", finding.error_type, finding.site, Join(words, " "));
}

}  // namespace shardcheck
