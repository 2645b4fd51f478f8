#include "harness/checkpoint/tools/consolidate.h"

#include <algorithm>
#include <set>

#include "harness/checkpoint/formats/listing.h"
#include "harness/checkpoint/tools/companions.h"
#include "harness/checkpoint/tools/model_folder.h"
#include "harness/checkpoint/tools/selection.h"
#include "harness/checkpoint/tools/witness.h"
#include "harness/checkpoint/tools/writers.h"
#include "harness/core/base/interrupt.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

// Absolute, without links, and without a slash at its end.
fs::path Resolved(const fs::path& path) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) throw BadInput(fmt::format("cannot use '{}': {}", path.string(), error.message()));
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
         folder.end();
}

enum class Output : uint8_t { kSafetensors, kTorch, kFolder };

Output OutputFor(const fs::path& out) {
  const fs::path extension = out.extension();
  if (extension == ".safetensors") return Output::kSafetensors;
  return extension == ".pt" || extension == ".pth" || extension == ".bin" ? Output::kTorch
                                                                          : Output::kFolder;
}

void RequireApart(const Checkpoint& checkpoint, const fs::path& path) {
  std::error_code error;
  if (!fs::exists(path, error) || fs::is_other(path, error)) return;
  const fs::path resolved = Resolved(path);
  for (const fs::path& file : checkpoint.files) {
    const fs::path folder = Resolved(fs::absolute(file).parent_path());
    // A folder keeps its subfolders, so the input may lie in one of those.
    const fs::path target = Resolved(file);
    if (target != resolved && target.parent_path() != resolved && folder != resolved) continue;
    throw BadInput(fmt::format("cannot write {}: that would change {}, which is being read",
                               path.string(), file.string()));
  }
}

void RequireFree(const Checkpoint& checkpoint, const ConsolidateOptions& options) {
  const auto refuse = [&](std::string_view cause) {
    return BadInput(fmt::format("cannot write {}: {}", options.out.string(), cause));
  };
  RequireApart(checkpoint, options.out);
  std::error_code error;
  const fs::path out = Resolved(options.out);
  // A new file beside the shards could change how their folder is read.
  if (fs::is_directory(checkpoint.path, error) && IsWithin(out, Resolved(checkpoint.path))) {
    throw refuse("it is inside the checkpoint that is being read");
  }
  if (!fs::exists(out, error)) return;
  const bool wants_folder = OutputFor(options.out) == Output::kFolder;
  if (wants_folder ? !fs::is_directory(out, error) : !fs::is_regular_file(out, error)) {
    throw refuse(wants_folder ? "it exists, and is no folder"
                              : "it exists, and is no regular file");
  }
  if (options.overwrite) return;
  if (!wants_folder) throw refuse("it exists; --overwrite replaces it");
  if (const Listing there = List(out); !there.files.empty() || !there.folders.empty()) {
    throw refuse(
        "it is not empty; --overwrite replaces the model in it, and keeps its other files");
  }
}

// Says which further models the output holds. Throws BadFile if they are ranks' shards.
void NoteParts(const Checkpoint& checkpoint, CheckpointResult& result) {
  std::set<std::string> ranks;
  std::set<std::string> models;
  for (const Entry& entry : checkpoint.entries) {
    if (const Part* part = checkpoint.PartOf(entry.key)) {
      (part->is_rank ? ranks : models).insert(part->prefix);
    }
  }
  if (ranks.size() > 1) {
    throw BadFile(
        checkpoint.path,
        fmt::format("its ranks' files ({}) do not say how tensors are cut, so they cannot "
                    "be joined; convert it with the code that saved it",
                    QuotedFew({ranks.begin(), ranks.end()})));
  }
  if (models.empty()) return;
  result.notes.push_back(fmt::format(
      "the keys of {} keep their prefixes; to write one model, give CHECKPOINT::NAME or "
      "--exclude 'NAME.*'",
      QuotedFew({models.begin(), models.end()})));
}

// Leaves only the tensors of the state in the checkpoint, and lists the rest.
void KeepTensors(Checkpoint& checkpoint, CheckpointResult& result) {
  std::vector<std::string> extra_state;
  std::erase_if(checkpoint.entries, [&](const Entry& entry) {
    const auto* unreadable = std::get_if<Unreadable>(&entry.content);
    if (entry.standing == Standing::kSubclass ||
        (unreadable && entry.standing != Standing::kAuxiliary)) {
      throw BadFile(
          checkpoint.path,
          fmt::format("'{}' is {}, which cannot be written; see --exclude and --dequantize",
                      entry.key, unreadable ? unreadable->what : entry.literal()->text));
    }
    if (entry.key.find("_extra_state") != std::string::npos &&
        (entry.tensor() == nullptr || !entry.key.ends_with("_extra_state"))) {
      extra_state.push_back(entry.key);
    }
    const bool is_state =
        entry.standing == Standing::kState || entry.standing == Standing::kWidened;
    if (entry.tensor() != nullptr && is_state) return false;
    result.left_out.push_back({entry.key, entry.tensor() != nullptr ? "auxiliary" : "no tensor"});
    return true;
  });
  if (checkpoint.entries.empty()) throw BadFile(checkpoint.path, "it has no tensors to write");
  if (!extra_state.empty()) {
    result.notes.push_back("a strict load will miss extra state that is not one tensor: " +
                           QuotedFew(extra_state));
  }
  std::vector<std::string> flat;
  for (const Entry& entry : checkpoint.entries) {
    if (entry.key.ends_with("_flat_param")) flat.push_back(entry.key);
  }
  if (!flat.empty()) {
    result.notes.push_back(
        "an unwrapped model will not load FSDP's flat parameters; save a sharded or full state "
        "dict instead: " +
        QuotedFew(flat));
  }
  for (const std::string top : {"model", "state_dict", "module"}) {
    const auto is_under = [&](const Entry& entry) { return entry.key.starts_with(top + "."); };
    const auto is_optimizer = [](const Entry& entry) { return entry.key.starts_with("optim"); };
    const auto& all = checkpoint.entries;
    if (std::any_of(all.begin(), all.end(), is_under) &&
        (top != "model" || std::any_of(all.begin(), all.end(), is_optimizer))) {
      result.notes.push_back(
          fmt::format("if the model is what lies under '{0}.', give CHECKPOINT::{0}", top));
    }
  }
}

// Reads the draft as any checkpoint is read, and compares all of it with the input. Meanwhile the
// disk catches up.
void Verify(std::span<const Entry* const> entries, const Draft& draft, const OnProgress& progress) {
  const auto refuse = [&](std::string_view key) {
    return BadInput(fmt::format(
        "cannot write {}: '{}' reads back differently; did the input change, or the disk fail?",
        draft.destination().string(), key));
  };
  const Checkpoint written = OpenCheckpoint(draft.ReadablePath(), {});
  std::vector<Reading> readings;
  for (size_t i = 0; i < entries.size(); ++i) {
    const StoredTensor& source = *entries[i]->tensor();
    const StoredTensor* copy = i < written.entries.size() ? written.entries[i].tensor() : nullptr;
    if (copy == nullptr || written.entries[i].key != entries[i]->key || copy->type != source.type ||
        copy->shape() != source.shape()) {
      throw refuse(entries[i]->key);
    }
    readings.push_back({&source.values(), &copy->values()});
  }
  const std::vector<Errors> errors = MeasureAll(readings, "verifying", progress);
  for (size_t i = 0; i < entries.size(); ++i) {
    if (errors[i].count > 0) throw refuse(entries[i]->key);
  }
  draft.Flush();
}

Companions FindCompanions(const Checkpoint& checkpoint, const ConsolidateOptions& options,
                          CheckpointResult& result) {
  if (!options.config.empty()) return ReadCompanions(options.config, options.dequantized);
  // verl keeps them in a subfolder.
  for (const char* folder : {".", "huggingface"}) {
    std::error_code error;
    if (checkpoint.home && fs::exists(*checkpoint.home / folder / "config.json", error)) {
      return ReadCompanions(*checkpoint.home / folder, options.dequantized);
    }
  }
  result.notes.emplace_back("no config.json lies beside the checkpoint; --config DIR copies one");
  return {};
}

// Drafts go in the nearest folder that exists, so that a failure leaves no new ones.
fs::path NearestFolder(fs::path folder) {
  std::error_code error;
  while (!fs::exists(folder, error) && folder.has_relative_path()) folder = folder.parent_path();
  return folder;
}

// Whoever may not read some part of the input may not read the output.
fs::perms CommonPermissions(const std::vector<fs::path>& paths) {
  fs::perms common = fs::perms::all;
  std::error_code error;
  for (const fs::path& path : paths) common &= fs::status(path, error).permissions();
  return common;
}

fs::perms AllowedBy(const Checkpoint& checkpoint) {
  using fs::perms;
  perms allowed = CommonPermissions(checkpoint.files);
  std::error_code error;
  if (!fs::is_directory(checkpoint.path, error)) return allowed;
  const perms folder = CommonPermissions({checkpoint.path});
  if ((folder & perms::group_exec) == perms::none) allowed &= ~perms::group_all;
  if ((folder & perms::others_exec) == perms::none) allowed &= ~perms::others_all;
  return allowed;
}

// Other libraries look for their weights under other names.
void NoteOtherLibrary(const Checkpoint& checkpoint, const Companions& texts,
                      CheckpointResult& result) {
  const auto config = texts.files.find("config.json");
  const bool is_diffusers =
      config != texts.files.end() &&
      config->second.bytes.find("\"_diffusers_version\"") != std::string::npos;
  if (is_diffusers) {
    result.notes.emplace_back(
        "for diffusers, name the weights diffusion_pytorch_model.safetensors");
  } else if (checkpoint.files.front().filename().string().starts_with("adapter_model.")) {
    result.notes.emplace_back(
        "this is an adapter alone; PEFT needs it as adapter_model.safetensors, beside its "
        "adapter_config.json");
  }
}

// A loader may prefer these to what was just written.
void NoteKeptFiles(const fs::path& out, const FolderDrafts& drafts, CheckpointResult& result) {
  const Names kept = List(out).Where([&](const std::string& name) {
    return !drafts.contains(name) && (IsCompanionName(name) || IsDataFile(out / name));
  });
  if (!kept.empty()) result.notes.push_back("OUT still has its earlier " + QuotedFew(kept));
}

void MakeParent(const fs::path& out) {
  ThrowIfInterrupted();
  std::error_code ignored;  // The rename then says what is wrong.
  fs::create_directories(out.parent_path(), ignored);
}

void WriteOneFile(const Checkpoint& checkpoint, std::span<const Entry* const> entries,
                  const ConsolidateOptions& options, const OnProgress& progress) {
  const fs::path out = Resolved(options.out);
  Draft draft(NearestFolder(out.parent_path()), options.out, AllowedBy(checkpoint));
  if (OutputFor(options.out) == Output::kTorch) {
    WriteTorchZip(entries, FindTies(checkpoint), draft, progress);
  } else {
    WriteSafetensors(entries, draft, progress);
  }
  Verify(entries, draft, progress);
  MakeParent(out);
  draft.Publish(out, options.overwrite);
}

void WriteFolder(const Checkpoint& checkpoint, std::span<const Entry* const> entries,
                 const ConsolidateOptions& options, const OnProgress& progress,
                 CheckpointResult& result) {
  const fs::path out = Resolved(options.out);
  const fs::perms allowed = AllowedBy(checkpoint);
  const std::vector<WeightsFile> files = SplitIntoFiles(entries, options.file_bytes_max);
  Companions texts = FindCompanions(checkpoint, options, result);
  for (const auto& [name, text] : texts.files) result.copied.push_back(name);
  NoteOtherLibrary(checkpoint, texts, result);
  if (!texts.missing.empty()) {
    result.notes.push_back("the configuration names code that is not beside it: " +
                           QuotedFew(texts.missing));
  }
  if (files.size() > 1) texts.files["model.safetensors.index.json"] = {IndexOf(files), allowed};
  FolderDrafts drafts;
  const auto add = [&](const std::string& name, fs::perms permissions) -> Draft& {
    return drafts.try_emplace(name, NearestFolder(out), options.out / name, permissions)
        .first->second;
  };
  for (const WeightsFile& file : files) {
    const Draft& draft = add(file.name, allowed);
    WriteSafetensors(file.entries, draft, progress);
    Verify(file.entries, draft, progress);
  }
  for (const auto& [name, text] : texts.files) {
    const Draft& draft = add(name, text.permissions);
    draft.WriteAt(0, text.bytes);
    draft.Flush();
  }
  MakeParent(out);
  std::error_code error;
  if (fs::exists(out, error)) {
    PublishIntoFolder(drafts, out);
    return NoteKeptFiles(out, drafts, result);
  }
  const bool is_folder = fs::is_directory(checkpoint.path, error);
  PublishNewFolder(drafts, out, is_folder ? CommonPermissions({checkpoint.path}) : fs::perms::all);
}

}  // namespace

void Consolidate(Checkpoint checkpoint, const ConsolidateOptions& options,
                 const OnProgress& progress, CheckpointResult& result) {
  RequireFree(checkpoint, options);
  RequireIntact(checkpoint);
  KeepTensors(checkpoint, result);
  NoteParts(checkpoint, result);
  if (!options.first_replica) CheckReplicas(checkpoint, progress, result);
  if (!result.findings.empty()) {
    result.notes.emplace_back(
        "nothing was written; --first-replica takes the lowest rank's values");
    return;
  }
  std::vector<const Entry*> entries;
  for (const Entry& entry : checkpoint.entries) entries.push_back(&entry);
  if (OutputFor(options.out) == Output::kFolder) {
    WriteFolder(checkpoint, entries, options, progress, result);
  } else {
    WriteOneFile(checkpoint, entries, options, progress);
    if (!options.config.empty()) result.notes.emplace_back("--config applies only to a folder");
  }
  result.tensors = std::ssize(entries);
  for (const Entry* entry : entries) result.bytes += entry->tensor()->size_bytes();
}

}  // namespace shardcheck
