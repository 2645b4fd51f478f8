#include "harness/checkpoint/tools/run_folder.h"

#include <map>
#include <set>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/folder_items.h"
#include "harness/checkpoint/formats/name_words.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/checkpoint/formats/torch_file.h"
#include "harness/checkpoint/tools/selection.h"
#include "harness/core/base/interrupt.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

using NameCounts = std::map<std::string, int>;

std::vector<SavedStep> FindSteps(const fs::path& folder, const Names& choices) {
  const Listing listing = List(folder);
  std::map<std::string, int> patterns;
  for (const std::string& name : choices) ++patterns[WithoutNumbers(name)];
  const auto is_numbered_alike = [&](const std::string& name) {
    const auto pattern = patterns.find(WithoutNumbers(name));
    return pattern != patterns.end() && pattern->second > 1 && StepNumber(name) &&
           name.find("world_size") == std::string::npos && !name.starts_with("snapshots/");
  };
  std::set<std::string> names;
  for (const std::string& name : choices) {
    if (SuggestsStep(name) || is_numbered_alike(name)) names.insert(name);
  }
  for (const std::string& name : listing.folders) {
    if (NamesStep(name) || is_numbered_alike(name)) names.insert(name);
  }
  for (const std::string& name : listing.Where(NamesStep)) {
    if (!HasWord(name, {"rank", "of"}) && IsDataFile(folder / name)) names.insert(name);
  }
  std::vector<SavedStep> steps;
  for (const std::string& name : names) {
    // In a pattern of ranks' files, the numbers that follow the step's count the ranks.
    const std::optional<int64_t> number = StepNumber(name.substr(0, name.find('*')));
    steps.push_back({name, number ? number : StepNumber(name)});
  }
  std::stable_sort(steps.begin(), steps.end(), [](const SavedStep& a, const SavedStep& b) {
    return a.number.value_or(INT64_MAX) < b.number.value_or(INT64_MAX);
  });
  return steps;
}

// Adds the paths of the files in and below `folder`, from `root`.
void CollectFiles(const fs::path& root, const fs::path& folder, int depth_left, Names& files) {
  const Listing listing = List(root / folder);
  for (const std::string& name : listing.files) files.push_back(folder / name);
  for (const std::string& name : listing.folders) {
    if (depth_left > 0) CollectFiles(root, folder / name, depth_left - 1, files);
  }
}

// For a file that opening the step passed over, such as an optimizer's.
void RequireWholeFile(const fs::path& path, const ReadOptions& options) {
  const fs::path folder = path.parent_path();
  std::error_code error;
  if (path.filename() == ".metadata") {
    RequireIntact(OpenCheckpoint(folder / ".metadata", options));
  } else if (path.extension() == ".distcp") {
    const std::string name = path.filename();
    const bool has_own =
        fs::exists(folder / (name.substr(0, name.rfind('_')) + ".metadata"), error);
    if (!has_own) OpenPart(folder / ".metadata");
  } else if (path.extension() == ".json") {
    // Python writes NaN into JSON, so only its end is looked at.
    const std::string tail = ReadTail(path, 64);
    const size_t last = tail.find_last_not_of(" \t\r\n");
    const bool is_state = NamesTrainerState(path.stem().string()) || path.stem() == "config";
    if (is_state && (last == std::string::npos || (tail[last] != '}' && tail[last] != ']'))) {
      throw BadFile(path, tail.empty() ? "it is empty" : "it is cut short");
    }
  } else if (IsDataFile(path)) {
    const FileRange range = OpenPart(path);
    const Container container = Sniff(range);
    if (container == Container::kZip) {
      Naming(path, [&] { const ZipReader zip(range); });
    } else if (container == Container::kLegacyTorch) {
      Naming(path, [&] { const TorchFile file(range); });
    } else if (container != Container::kPickle && path.filename().string().find("shard-") != 0) {
      OpenCheckpoint(path, options);
    }
  }
}

// Some steps are evaluated, exported or published, and others are not.
bool IsIncidental(const fs::path& file) {
  static const std::set<fs::path> extensions = {".csv", ".jsonl", ".log", ".md",
                                                ".out", ".png",   ".txt"};
  return extensions.contains(file.extension()) ||
         HasWord(file.string(),
                 {"eval", "events", "log", "logs", "metrics", "results", "hf", "export", "merged"});
}

// What a step is compared with its siblings by.
struct StepContents {
  std::set<std::string> files;
  // How many values each tensor of floats has.
  std::map<std::string, int64_t> tensors;
  int world = 1;
};

// Throws BadInput if the step is not whole by its own files.
StepContents OpenStep(const fs::path& folder, SavedStep& step) {
  const fs::path path = folder / step.name;
  if (HasWord(step.name, {"tmp", "partial", "incomplete"})) {
    throw BadInput("its name says that its save did not finish");
  }
  const Checkpoint checkpoint = OpenCheckpoint(path, {});
  step.format = checkpoint.format;
  StepContents contents;
  for (const Entry& entry : checkpoint.entries) {
    if (const auto* damaged = std::get_if<DamagedTensor>(&entry.content)) {
      throw BadInput(fmt::format("'{}': {}", entry.key, damaged->problem));
    }
    const auto* unreadable = std::get_if<Unreadable>(&entry.content);
    if (unreadable != nullptr && unreadable->is_damaged_part) throw BadInput(unreadable->what);
    const StoredTensor* tensor = entry.tensor();
    step.tensors += tensor != nullptr ? 1 : 0;
    // A data loader's integers come and go with its position.
    if (tensor == nullptr || Info(tensor->type->dtype).mantissa_bits == 0 ||
        entry.standing == Standing::kBookkeeping) {
      continue;
    }
    const Part* part = checkpoint.PartOf(entry.key);
    if (part == nullptr || !IsIncidental(part->prefix)) {
      contents.tensors[entry.key] = tensor->values().size();
    }
  }
  contents.world = checkpoint.world;
  Names files;
  if (std::error_code error; fs::is_directory(path, error)) {
    CollectFiles(path, {}, kFolderDepthMax, files);
  }
  const std::set<fs::path> read(checkpoint.files.begin(), checkpoint.files.end());
  for (const std::string& file : files) {
    if (!read.contains(path / file)) RequireWholeFile(path / file, {});
    // What was read accounts for itself, in however many files its world saved it.
    const bool is_counted = file.ends_with(".distcp") || HasWord(file, {"of", "world"}) ||
                            file.ends_with("_states.pt") ||
                            checkpoint.format.starts_with("deepspeed");
    if (IsIncidental(file) ||
        (is_counted && checkpoint.format != "dcp-safetensors" && read.contains(path / file))) {
      continue;
    }
    contents.files.insert(file);
  }
  return contents;
}

std::string WithoutFolder(std::string text, const fs::path& step) {
  for (const std::string& start : {(step / "").string(), step.string() + ": "}) {
    for (size_t at = 0; (at = text.find(start)) != std::string::npos;) text.erase(at, start.size());
  }
  return text;
}

// Each file of each step, by a name that its siblings would have for it. One that only this step
// has may hold its number, as optimizer_100.pt does, so it stands for all that differ only in
// numbers.
std::vector<std::map<std::string, std::string>> CommonNames(
    const std::vector<std::set<std::string>>& files) {
  NameCounts holders;
  for (const std::set<std::string>& own : files) {
    for (const std::string& name : own) ++holders[name];
  }
  std::vector<std::map<std::string, std::string>> named(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    for (const std::string& name : files[i]) {
      named[i].emplace(holders[name] > 1 ? name : WithoutNumbers(name), name);
    }
  }
  return named;
}

// Holds the files of each step that is still whole to those of the others.
void CompareFiles(const std::vector<std::set<std::string>>& files,
                  const std::vector<SavedStep*>& steps) {
  const auto named = CommonNames(files);
  std::map<std::string, Names> holdings;
  size_t opened = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    opened += steps[i]->problem.empty() ? 1 : 0;
    for (const auto& [common, own] : named[i]) holdings[common].push_back(own);
  }
  std::set<std::string> earlier;
  for (size_t i = 0; i < steps.size(); ++i) {
    Names lacking;
    for (const auto& [common, owns] : holdings) {
      const fs::path path(common);
      const bool is_state =
          NamesTrainerState(path.stem().string()) || NamesTrainerState(path.begin()->string());
      if (!named[i].contains(common) &&
          (2 * owns.size() >= opened || (is_state && earlier.contains(common)))) {
        lacking.push_back(owns.front());
      }
    }
    if (steps[i]->problem.empty() && !lacking.empty()) {
      steps[i]->problem = fmt::format("it lacks {}, which other steps have", QuotedFew(lacking));
    }
    for (const auto& [common, own] : named[i]) earlier.insert(common);
  }
}

// What the steps so far had under each key.
class EarlierTensors {
 public:
  // What `step` has lost of them. Empty if nothing.
  std::string LostBy(const StepContents& step) const {
    Names lacking;
    Names smaller;
    for (const auto& [key, seen] : seen_) {
      if (2 * seen.steps <= steps_) continue;
      const auto own = step.tensors.find(key);
      if (own == step.tensors.end()) {
        lacking.push_back(key);
      } else if (own->second < seen.size && step.world == seen.world) {
        smaller.push_back(key);
      }
    }
    if (!lacking.empty()) {
      return fmt::format("it lacks the {} {}, which earlier steps have",
                         lacking.size() == 1 ? "tensor" : "tensors", QuotedFew(lacking));
    }
    return smaller.empty() ? "" : "it has fewer values than earlier steps in " + QuotedFew(smaller);
  }

  void Add(const StepContents& step) {
    ++steps_;
    for (const auto& [key, size] : step.tensors) {
      Seen& seen = seen_[key];
      if (seen.steps++ == 0 || seen.world != step.world) seen = {seen.steps, size, step.world};
    }
  }

 private:
  struct Seen {
    int steps = 0;
    // In the first step of this world size, since padding depends on that.
    int64_t size = 0;
    int world = 0;
  };

  std::map<std::string, Seen> seen_;
  int steps_ = 0;
};

// Takes steps that are named alike, oldest first.
void JudgeSiblings(const fs::path& folder, const std::vector<SavedStep*>& steps,
                   const std::function<void()>& before_each) {
  std::vector<std::set<std::string>> files(steps.size());
  std::vector<std::string> lost_tensors(steps.size());
  EarlierTensors earlier;
  for (size_t i = 0; i < steps.size(); ++i) {
    before_each();
    try {
      const StepContents contents = OpenStep(folder, *steps[i]);
      files[i] = contents.files;
      lost_tensors[i] = earlier.LostBy(contents);
      earlier.Add(contents);
    } catch (const BadInput& error) {
      steps[i]->problem = WithoutFolder(error.what(), folder / steps[i]->name);
    }
  }
  CompareFiles(files, steps);
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i]->problem.empty()) steps[i]->problem = lost_tensors[i];
  }
}

}  // namespace

fs::path RunFolderOf(const fs::path& folder) {
  fs::path run = folder;
  for (int depth = 0; depth < kFolderDepthMax; ++depth) {
    const std::vector<FolderItem> items = ItemsOf(List(run), {});
    if (items.size() != 1 || items.front().series || NamesStep(items.front().name)) break;
    run /= items.front().name;
  }
  return run;
}

std::vector<SavedStep> SurveySteps(const fs::path& folder, const Names& choices,
                                   const OnProgress& progress) {
  std::vector<SavedStep> steps = FindSteps(folder, choices);
  // A step may be saved in several forms, such as a model and its adapter.
  std::map<std::string, std::vector<SavedStep*>> by_form;
  for (SavedStep& step : steps) by_form[WithoutNumbers(step.name)].push_back(&step);
  int64_t opened = 0;
  for (const auto& [form, siblings] : by_form) {
    JudgeSiblings(folder, siblings, [&] {
      ThrowIfInterrupted();
      if (progress) progress("opening steps", opened++, std::ssize(steps));
    });
  }
  return steps;
}

const SavedStep* NewestWhole(const std::vector<SavedStep>& steps) {
  const auto is_main = [](const SavedStep& step) {
    return step.number && !HasWord(step.name, {"adapter", "ema"});
  };
  const bool has_main = std::any_of(steps.begin(), steps.end(), is_main);
  const auto newest = std::find_if(steps.rbegin(), steps.rend(), [&](const SavedStep& step) {
    return step.number && step.problem.empty() && (!has_main || is_main(step));
  });
  return newest == steps.rend() ? nullptr : &*newest;
}

}  // namespace shardcheck
