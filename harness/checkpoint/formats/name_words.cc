#include "harness/checkpoint/formats/name_words.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace shardcheck {
namespace {

using Vocabulary = std::vector<std::string_view>;

// These say nothing of what is held.
const Vocabulary kFillerWords = {"pt",          "pth", "bin", "pkl",  "ckpt",  "tar",
                                 "safetensors", "npz", "npy", "rank", "world", "size",
                                 "of",          "mp",  "tp",  "pp",   "dp",    "dict"};
const Vocabulary kOptimizerWords = {"optimizer", "optimizers", "optimiser", "optim"};
const Vocabulary kStepWords = {"step", "steps", "iter", "iteration", "checkpoint", "ckpt"};
const Vocabulary kEpochWords = {"epoch", "ep"};

bool IsAmong(std::string_view word, const Vocabulary& words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

struct NameWord {
  std::string letters;
  // The number that comes next, before any other word.
  std::optional<int64_t> number;
};

// A name that starts with a number has an empty word first.
std::vector<NameWord> WordsOf(std::string_view name) {
  std::vector<NameWord> words;
  const auto is_letter = [](unsigned char c) { return std::isalpha(c) != 0 || c > 127; };
  for (auto at = name.begin(); at != name.end();) {
    if (is_letter(*at)) {
      std::string& letters = words.emplace_back().letters;
      while (at != name.end() && is_letter(*at)) {
        letters += static_cast<char>(std::tolower(static_cast<unsigned char>(*at++)));
      }
    } else if (IsDigit(*at)) {
      if (words.empty() || words.back().number) words.emplace_back();
      at = std::from_chars(at, name.end(), words.back().number.emplace(INT64_MAX)).ptr;
    } else {
      ++at;
    }
  }
  return words;
}

// Whether it has one of `marks`, and no word that is not in those, in `others` or a filler.
bool SaysOnly(std::string_view name, const Vocabulary& marks, const Vocabulary& others) {
  const std::vector<NameWord> words = WordsOf(name);
  return HasWord(name, marks) && std::all_of(words.begin(), words.end(), [&](const NameWord& word) {
           return word.letters.empty() || IsAmong(word.letters, marks) ||
                  IsAmong(word.letters, others) || IsAmong(word.letters, kFillerWords);
         });
}

std::optional<int64_t> NumberAfter(std::string_view name, const Vocabulary& marks) {
  std::optional<int64_t> number;
  for (const NameWord& word : WordsOf(name)) {
    if (word.number && IsAmong(word.letters, marks)) number = word.number;
  }
  return number;
}

bool CountsSteps(std::string_view name) {
  return NumberAfter(name, kStepWords) || NumberAfter(name, kEpochWords);
}

}  // namespace

bool HasWord(std::string_view name, const Vocabulary& words) {
  const std::vector<NameWord> own = WordsOf(name);
  return std::any_of(own.begin(), own.end(),
                     [&](const NameWord& word) { return IsAmong(word.letters, words); });
}

bool NamesOptimizer(std::string_view name) {
  return SaysOnly(name, kOptimizerWords, {"state", "states", "distrib", "step", "epoch", "iter"});
}

bool NamesTrainerState(std::string_view name) {
  return NamesOptimizer(name) ||
         SaysOnly(name,
                  {"rng", "random", "seed", "seeds", "scheduler", "scaler", "args", "arguments",
                   "sampler", "dataloader", "loader", "dl", "data", "trainer", "training", "train",
                   "recipe", "extra", "user"},
                  {"state", "states", "lr", "grad", "content", "cpu", "cuda"});
}

bool NamesResults(std::string_view name) {
  return SaysOnly(name, {"eval", "preds", "predictions", "results", "labels", "metrics", "losses"},
                  {"train", "test", "val", "validation", "step", "epoch"});
}

bool NamesStep(std::string_view name) {
  Vocabulary marks = kStepWords;
  marks.insert(marks.end(), kEpochWords.begin(), kEpochWords.end());
  return CountsSteps(name) &&
         SaysOnly(name, marks, {"global", "tmp", "model", "universal", "dist", "val", "loss", "v"});
}

bool SuggestsStep(std::string_view name) {
  const std::string bare = WithoutNumbers(name);
  const bool is_number = bare == "#" || (bare.starts_with("#.") && bare.find('#', 1) == bare.npos);
  // Accelerate saves each further object of a step as custom_checkpoint_N.pkl.
  return !name.starts_with("custom_checkpoint_") &&
         (CountsSteps(name) || is_number ||
          SaysOnly(name, {"best", "last", "latest", "final"}, {"model", "checkpoint"}));
}

std::optional<int64_t> StepNumber(std::string_view name) {
  for (const Vocabulary& marks : {Vocabulary{"step", "steps", "iter"}, kStepWords, kEpochWords}) {
    if (const std::optional<int64_t> number = NumberAfter(name, marks)) return number;
  }
  std::optional<int64_t> last;
  for (const NameWord& word : WordsOf(name)) last = word.number ? word.number : last;
  return last;
}

std::string WithoutNumbers(std::string_view name) {
  std::string bare;
  for (size_t i = 0; i < name.size(); ++i) {
    if (!IsDigit(name[i])) bare += name[i];
    if (IsDigit(name[i]) && (i == 0 || !IsDigit(name[i - 1]))) bare += '#';
  }
  return bare;
}

}  // namespace shardcheck
