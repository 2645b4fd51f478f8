#include "harness/checkpoint/formats/folder.h"

#include <fnmatch.h>

#include <set>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/folder_items.h"
#include "harness/checkpoint/formats/folder_layouts.h"
#include "harness/checkpoint/formats/model_copies.h"
#include "harness/checkpoint/formats/name_words.h"
#include "harness/checkpoint/formats/rank_files.h"
#include "harness/checkpoint/formats/step_pointer.h"
#include "harness/checkpoint/formats/trainer_state.h"
#include "harness/core/base/interrupt.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

// An item that holds weights. One that is named as a step is read only if it is the main model.
struct FolderModel {
  FolderItem item;
  std::optional<Checkpoint> content;
  // Whether it is known, by its place alone, to be the main model in another form.
  bool is_other_form = false;
};

using FolderModels = std::vector<FolderModel*>;

template <typename Predicate>
void PreferModels(FolderModels& models, Predicate holds) {
  const auto fails = [&](const FolderModel* model) { return !holds(model->item); };
  if (!std::all_of(models.begin(), models.end(), fails)) std::erase_if(models, fails);
}

bool NamesRank(const FolderItem& item) { return HasWord(item.name, {"rank"}); }

// Stands for an item that cannot be read, so that a selection can still leave it out.
Checkpoint StandIn(const FolderItem& item, const BadInput& error, bool is_optional) {
  Unreadable unreadable{.what = error.what(), .is_damaged_part = true};
  if (!is_optional) {
    unreadable.refusal =
        fmt::format("{}; --exclude {} leaves it out", error.what(), ShellWord(item.prefix + ".*"));
  }
  Checkpoint checkpoint;
  checkpoint.Add({"unread", std::move(unreadable)});
  return checkpoint;
}

void CollectForeignFiles(const Listing& listing, const fs::path& below, int depth_left,
                         std::map<std::string, fs::path>& files) {
  for (const std::string& name : listing.files) {
    if (IsForeignWeights(listing.folder / name)) files[below / name] = listing.folder / name;
  }
  for (const std::string& name : listing.folders) {
    if (depth_left == 0) break;
    CollectForeignFiles(List(listing.folder / name), below / name, depth_left - 1, files);
  }
}

class FolderReader {
 public:
  FolderReader(const fs::path& folder, const ReadOptions& options, int depth)
      : listing_(List(folder)), options_(options), depth_(depth) {
    if (depth > 2 * kFolderDepthMax) throw BadFile(folder, "its folders nest too deep");
  }

  // Nothing if the folder holds no weights.
  std::optional<Checkpoint> Read() {
    return Naming(listing_.folder, [&]() -> std::optional<Checkpoint> {
      if (IsHubCache(listing_)) return ReadSnapshot();
      std::optional<Checkpoint> main = ReadKnownLayout(listing_, options_);
      if (main && !main->home && main->parts.empty()) main->home = listing_.folder;
      if (!main) main = ReadPointedStep();
      for (FolderItem& item : ItemsOf(listing_, main ? main->files : std::vector<fs::path>())) {
        Sort(std::move(item), main.has_value());
      }
      if (!main && models_.empty()) return std::nullopt;
      Checkpoint whole = main ? *std::move(main) : TakeMain();
      AddFurtherModels(whole);
      NoteUnread(whole);
      return whole;
    });
  }

  // Requires that Read gave nothing.
  [[noreturn]] void RefuseEmpty() const {
    const Names foreign = NamesOf(ForeignFiles({}));
    std::string cause = "it holds no checkpoint";
    if (!foreign.empty())
      cause += fmt::format("; the format of {} is not read", QuotedFew(foreign));
    if (!no_weights_.empty()) {
      cause += fmt::format("; there are no weights in {}, which can be given by name",
                           QuotedFew(no_weights_));
    }
    throw BadFile(listing_.folder, cause);
  }

 private:
  Checkpoint ReadBelow(const std::string& name) const {
    const fs::path path = listing_.folder / name;
    if (std::error_code error; !fs::is_directory(path, error)) {
      return OpenCheckpoint(path, options_);
    }
    FolderReader below(path, options_, depth_ + 1);
    std::optional<Checkpoint> checkpoint = below.Read();
    if (!checkpoint) below.RefuseEmpty();
    return *std::move(checkpoint);
  }

  std::optional<Checkpoint> ReadPointedStep() {
    const std::optional<StepPointer> pointer = FindStepPointer(listing_);
    if (!pointer) return std::nullopt;
    Checkpoint checkpoint = ReadBelow(pointer->target);
    checkpoint.files.push_back(listing_.folder / pointer->file);
    checkpoint.notes.push_back(fmt::format("`{}` names {}", pointer->file, pointer->target));
    pointed_ = pointer->target;
    return checkpoint;
  }

  // `blobs` holds the same files under their hashes.
  Checkpoint ReadSnapshot() {
    if (std::optional<Checkpoint> named = ReadPointedStep()) return *std::move(named);
    Names snapshots = List(listing_.folder / "snapshots").folders;
    for (std::string& name : snapshots) name.insert(0, "snapshots/");
    if (snapshots.empty()) throw BadInput("it holds no snapshot, so the download did not finish");
    if (snapshots.size() > 1) throw Ambiguous(listing_.folder, snapshots);
    return ReadBelow(snapshots.front());
  }

  bool IsOtherStep(const FolderItem& item) const {
    if (NamesStep(item.name)) return true;
    if (item.series) return false;
    const fs::path path = listing_.folder / item.name;
    // An `ema` folder of one step is still a further model.
    if (HasWord(item.name, {"checkpoints", "ckpts", "logs"}) && HoldsOnlySteps(path, 2))
      return true;
    std::error_code error;
    return !pointed_.empty() && (WithoutNumbers(item.name) == WithoutNumbers(pointed_) ||
                                 fs::equivalent(path, listing_.folder / pointed_, error));
  }

  bool MayBeStep(const FolderItem& item) const {
    return SuggestsStep(item.name) || IsOtherStep(item);
  }

  std::optional<Checkpoint> ReadItem(const FolderItem& item) const {
    ThrowIfInterrupted();
    if (!item.series) return FolderReader(listing_.folder / item.name, options_, depth_ + 1).Read();
    Checkpoint checkpoint = ReadSeries(*item.series, options_);
    if (checkpoint.parts.empty()) checkpoint.home = listing_.folder;
    return checkpoint;
  }

  // Beside a model's own files, a pointer names the engine's state of the same step.
  bool IsOwnEngineState(const FolderItem& item) const {
    if (!pointed_.empty() || item.series) return false;
    try {
      const std::optional<StepPointer> pointer = FindStepPointer(listing_);
      return pointer && pointer->target == item.name;
    } catch (const BadInput&) {
      return false;  // People delete that state, and leave the pointer.
    }
  }

  // Nothing if it holds no weights.
  std::optional<Checkpoint> ReadWeights(const FolderItem& item) const {
    // Opening every rank's would take as long again as opening the model.
    if (NamesOptimizer(item.name) && item.is_ranked() &&
        !OptimizerFileHoldsWeights(item.series->first())) {
      return std::nullopt;
    }
    std::optional<Checkpoint> content = ReadItem(item);
    if (content && !HoldsWeights(*content, item.name)) content.reset();
    return content;
  }

  // Puts the item among the models, or among what is not read.
  void Sort(FolderItem item, bool has_main) {
    const bool is_engines = has_main && IsOwnEngineState(item);
    if (has_main && !is_engines && IsOtherStep(item)) return other_steps_.push_back(item.name);
    if (!has_main && !NamesOptimizer(item.name) && MayBeStep(item)) {
      return models_.push_back({std::move(item)});
    }
    // Its folder is named after the step, and the same state of another step should pair with it.
    if (is_engines) item.prefix = "engine";
    const bool is_original = has_main && NamesOriginal(item.name);
    std::optional<Checkpoint> content;
    try {
      content = ReadWeights(item);
    } catch (const BadInput& error) {
      // A clone often has only one of a model's formats, and pointers for the others.
      if (NamesTrainerState(item.name) || is_original || (has_main && NamesCopy(item.name))) {
        return unreadable_.push_back(item.name);
      }
      if (!has_main) throw;
      content = StandIn(item, error, is_engines);
    }
    if (!content) return no_weights_.push_back(item.name);
    models_.push_back({std::move(item), std::move(content), is_engines || is_original});
  }

  [[noreturn]] void RefuseAmbiguous() const {
    Names choices;
    for (const FolderModel& model : models_) choices.push_back(model.item.name);
    throw Ambiguous(listing_.folder, choices);
  }

  FolderModel* ChooseFile(FolderModels files, const FolderModels& folders) const {
    PreferModels(files, [](const FolderItem& item) { return !HasWord(item.name, {"ema"}); });
    PreferModels(files, [](const FolderItem& item) { return !HasWord(item.name, {"adapter"}); });
    PreferModels(files, [](const FolderItem& item) { return item.is_ranked(); });
    PreferModels(files, [](const FolderItem& item) { return item.name.starts_with("model"); });
    const auto is_array = [](const FolderModel* file) { return file->item.name.ends_with(".npy"); };
    // One array for each tensor: their names are the keys.
    if (std::all_of(files.begin(), files.end(), is_array) && folders.empty()) return nullptr;
    PreferModels(files, [](const FolderItem& item) { return !item.name.ends_with(".npy"); });
    const auto is_step = [&](const FolderModel& model) {
      return &model != files.front() && MayBeStep(model.item);
    };
    // A loose file beside a run's steps may be anything, unless ranks saved it.
    const bool from_ranks = files.front()->content && files.front()->content->world > 1;
    if (files.size() > 1 || (!from_ranks && std::any_of(models_.begin(), models_.end(), is_step))) {
      RefuseAmbiguous();
    }
    return files.front();
  }

  // Null where each is a component of the whole, as in a diffusers pipeline.
  FolderModel* ChooseFolder(const FolderModels& folders) const {
    if (folders.size() == 1) return folders.front();
    const auto is_step = [&](const FolderModel* folder) { return MayBeStep(folder->item); };
    if (std::any_of(folders.begin(), folders.end(), is_step)) RefuseAmbiguous();
    for (const char* name : {"model", "pytorch_model", "pytorch_model_fsdp_0"}) {
      for (FolderModel* folder : folders) {
        if (folder->item.name == name) return folder;
      }
    }
    const std::string pattern = WithoutNumbers(folders.front()->item.name);
    const auto is_alike = [&](const FolderModel* folder) {
      return WithoutNumbers(folder->item.name) == pattern && !NamesRank(folder->item);
    };
    if (std::all_of(folders.begin(), folders.end(), is_alike)) RefuseAmbiguous();
    return nullptr;
  }

  // Takes the main model out of `models_`. With none, the result has no entries.
  Checkpoint TakeMain() {
    FolderModels files;
    FolderModels folders;
    for (FolderModel& model : models_) (model.item.series ? files : folders).push_back(&model);
    FolderModel* chosen = files.empty() ? ChooseFolder(folders) : ChooseFile(files, folders);
    if (chosen == nullptr) return {{}, "folder", "several writers"};
    const FolderItem item = chosen->item;
    Checkpoint main = chosen->content ? *std::move(chosen->content)
                      : item.series   ? ReadItem(item).value()
                                      : ReadBelow(item.name);
    if (!item.series) {
      main.notes.push_back(models_.size() == 1 ? "read its only subfolder of weights, " + item.name
                                               : "the main model is in " + item.name);
    }
    std::erase_if(models_, [&](const FolderModel& model) { return model.item.name == item.name; });
    return main;
  }

  void AddFurtherModels(Checkpoint& whole) {
    Names further;
    Names copies;
    bool has_ranks = false;
    for (FolderModel& model : models_) {
      if (!model.content && IsOtherStep(model.item)) {
        other_steps_.push_back(model.item.name);
        continue;
      }
      if (!model.content) model.content = ReadItem(model.item);
      if (!model.content) continue;
      for (Entry& entry : model.content->entries) {
        if (model.is_other_form) entry.standing = Standing::kAuxiliary;
      }
      const bool is_copy =
          model.is_other_form ||
          (NamesCopy(model.item.name) && MarkIfCopy(whole, *model.content, options_.checks_copies));
      (is_copy ? copies : further).push_back(model.item.prefix);
      if (whole.files.empty()) whole.writer = model.content->writer;
      const bool is_rank = !model.item.series && NamesRank(model.item);
      has_ranks |= is_rank;
      // What a further model's format can hold says nothing of the main one's.
      const bool tensors_only =
          whole.files.empty() ? model.content->tensors_only : whole.tensors_only;
      whole.Adopt(*std::move(model.content), model.item.prefix, is_rank);
      whole.tensors_only = tensors_only;
    }
    if (has_ranks) whole.notes.emplace_back(kRanksApartNote);
    if (!further.empty() && !has_ranks) {
      whole.notes.push_back(
          fmt::format("further models, each under its own prefix: {}; PATH::NAME selects one, and "
                      "--exclude 'NAME.*' leaves one out",
                      QuotedFew(further)));
    }
    if (!copies.empty()) {
      whole.notes.push_back(
          "other forms of the main model, compared only where both sides have them: " +
          QuotedFew(copies));
    }
  }

  // Those in the subfolders that were `read` are their readers' to find.
  std::map<std::string, fs::path> ForeignFiles(const std::vector<fs::path>& read) const {
    std::set<std::string> skipped = TopNames(listing_.folder, read);
    skipped.insert(other_steps_.begin(), other_steps_.end());
    Listing rest = listing_;
    std::erase_if(rest.folders, [&](const std::string& name) { return skipped.contains(name); });
    std::map<std::string, fs::path> files;
    CollectForeignFiles(rest, {}, kFolderDepthMax, files);
    return files;
  }

  static Names NamesOf(const std::map<std::string, fs::path>& files) {
    Names names;
    for (const auto& [name, path] : files) names.push_back(name);
    return names;
  }

  void NoteUnread(Checkpoint& whole) const {
    const std::map<std::string, fs::path> foreign = ForeignFiles(whole.files);
    whole.foreign_files.insert(foreign.begin(), foreign.end());
    for (const auto& [what, names] :
         {std::pair{"not read, since they hold no weights", no_weights_},
          {"other steps, not read", other_steps_},
          {"trainer state or copies of the model that cannot be read", unreadable_},
          {"in formats that are not read", NamesOf(foreign)}}) {
      if (!names.empty()) whole.notes.push_back(fmt::format("{}: {}", what, QuotedFew(names)));
    }
  }

  const Listing listing_;
  const ReadOptions& options_;
  int depth_;
  // The subfolder that a pointer named.
  std::string pointed_;
  std::vector<FolderModel> models_;
  Names no_weights_;
  Names other_steps_;
  Names unreadable_;
};

}  // namespace

Checkpoint ReadFolder(const fs::path& folder, const ReadOptions& options) {
  FolderReader reader(folder, options, 0);
  std::optional<Checkpoint> checkpoint = reader.Read();
  if (!checkpoint) reader.RefuseEmpty();
  return *std::move(checkpoint);
}

std::optional<Checkpoint> ReadByPattern(const fs::path& pattern, const ReadOptions& options) {
  std::error_code error;
  if (pattern.has_parent_path() && !fs::is_directory(pattern.parent_path(), error)) return {};
  const Listing listing = List(pattern.parent_path());
  const std::string wanted = pattern.filename();
  const bool is_glob = wanted.find('*') != std::string::npos;
  const Names files = listing.Where([&](const std::string& name) {
    return is_glob ? fnmatch(wanted.c_str(), name.c_str(), 0) == 0 : name.starts_with(wanted);
  });
  std::vector<FileSeries> all = GroupIntoSeries(listing.folder, files);
  std::erase_if(all, [&](const FileSeries& series) {
    const bool ranked = series.numbering == FileSeries::Numbering::kRanks;
    return !(is_glob || (ranked && series.prefix.starts_with(wanted))) ||
           !IsDataFile(series.first());
  });
  if (all.empty()) return std::nullopt;
  if (all.size() == 1) return ReadSeries(all.front(), options);
  Names choices;
  for (const FileSeries& series : all) choices.push_back(series.Pattern());
  throw Ambiguous(listing.folder, choices);
}

}  // namespace shardcheck
