#include "harness/checkpoint/formats/whole_files.h"

#include <set>
#include <unordered_map>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/gguf.h"
#include "harness/checkpoint/formats/json_scan.h"
#include "harness/checkpoint/formats/numpy.h"
#include "harness/checkpoint/formats/rank_files.h"
#include "harness/checkpoint/formats/safetensors.h"
#include "harness/checkpoint/formats/safetensors_shards.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/checkpoint/formats/state_walker.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

Checkpoint ReadSafetensorsFile(const fs::path& path, const FileRange& range) {
  SafetensorsHeader header = ReadSafetensorsHeader(range);
  if (IsSafetensorsShard(path, header)) {
    throw BadInput("it holds one rank's pieces of a checkpoint; give its folder");
  }
  Checkpoint checkpoint{path, "safetensors", "safetensors"};
  checkpoint.tensors_only = true;
  for (SafetensorsEntry& entry : header.entries) {
    if (entry.type == nullptr) {
      checkpoint.Add({entry.key, Unreadable{"a tensor of the unknown dtype " + entry.dtype_name}});
    } else {
      checkpoint.Add({std::move(entry.key),
                      ContiguousTensor(*entry.type, entry.shape, range.file, entry.begin)});
    }
  }
  return checkpoint;
}

// A scripted module's attributes are its state dict and its settings. Tracing and freezing move
// weights out of them, into constants of the code.
void FinishScript(const TorchFile& file, const ReadOptions& options, Checkpoint& checkpoint) {
  // A class's name has a number that depends on what the process compiled before it.
  std::erase_if(checkpoint.entries,
                [](const Entry& entry) { return entry.key.ends_with("__class__"); });
  for (Entry& entry : checkpoint.entries) {
    // A recurrent layer lists its weights a second time.
    if (entry.literal() != nullptr || entry.key.find("_flat_weights.") != std::string::npos) {
      entry.standing = Standing::kAuxiliary;
    }
  }
  const TorchFile constants = file.Constants();
  StateWalker walker(constants, options);
  for (size_t i = 0; i < constants.root().size(); ++i) {
    walker.AddTo(checkpoint, fmt::format("CONSTANTS.c{}", i), constants.root()[i]);
  }
  checkpoint.format = "torchscript";
  checkpoint.writer = "torch.jit.save";
  checkpoint.notes.emplace_back("its attributes and constant tensors were read, but not its code");
}

// A training checkpoint keeps its weights one level down, in the model's state dict.
void MarkBookkeeping(Pickled root, Checkpoint& checkpoint) {
  if (!root.is(Pickled::Type::kDict)) return;
  bool has_optimizer = false;
  std::set<std::string_view> arrays;
  for (size_t i = 0; i < root.size(); ++i) {
    if (AsTensorCall(root.Value(i))) return;
    has_optimizer = has_optimizer || !root.Value(i).Find("param_groups").is_none();
    if (AsPickledArray(root.Value(i)) && root.Key(i).is(Pickled::Type::kText)) {
      arrays.insert(root.Key(i).Text());
    }
  }
  for (Entry& entry : checkpoint.entries) {
    if (has_optimizer && arrays.contains(entry.key)) entry.standing = Standing::kBookkeeping;
  }
}

// Nothing if it is a rank's file.
std::optional<Checkpoint> ReadTorchFile(const fs::path& path, const FileRange& range,
                                        const ReadOptions& options) {
  const TorchFile file(range);
  if (IsRankFile(file)) return std::nullopt;
  Checkpoint checkpoint{path, file.is_legacy() ? "torch-legacy" : "torch-zip", "torch.save"};
  checkpoint.tensors_only = file.HasRecord(kTensorsOnlyRecord);
  const Pickled lightning = file.root().Find("pytorch-lightning_version");
  if (lightning.is(Pickled::Type::kText)) {
    checkpoint.format = "lightning";
    checkpoint.writer = fmt::format("Lightning {}", lightning.Text());
  }
  StateWalker(file, options).AddTo(checkpoint, "", file.root());
  MarkBookkeeping(file.root(), checkpoint);
  if (file.is_script()) FinishScript(file, options, checkpoint);
  return checkpoint;
}

std::optional<Checkpoint> ReadContainer(const fs::path& path, const FileRange& range,
                                        const ReadOptions& options) {
  const Container container = Sniff(range);
  if (container == Container::kSafetensors) return ReadSafetensorsFile(path, range);
  if (container == Container::kGguf) return ReadGguf(range);
  if (container == Container::kNpy) return ReadNpy(range);
  if (container == Container::kZip) {
    if (const ZipReader zip(range); IsNpz(zip)) return ReadNpz(zip);
  }
  if (container == Container::kZip || container == Container::kLegacyTorch) {
    return ReadTorchFile(path, range, options);
  }
  if (container == Container::kPickle) {
    throw BadInput("it is a bare pickle or is cut short; torch.save did not write it so");
  }
  if (const std::string_view foreign = NameForeignStart(range); !foreign.empty()) {
    throw BadInput(fmt::format("it is no checkpoint: it is {}", foreign));
  }
  throw BadInput(
      "it is no checkpoint, or is cut short: it starts as none of safetensors, torch.save, GGUF "
      "and numpy does");
}

// The file of each key.
std::unordered_map<std::string, const std::string*> ReadWeightMap(const fs::path& index,
                                                                  std::set<std::string>& files) {
  const FileRange range = OpenPart(index);
  if (range.size > kHeaderBytesMax) {
    throw BadInput(fmt::format("it is over the limit of {} bytes for an index", kHeaderBytesMax));
  }
  std::unordered_map<std::string, const std::string*> file_of;
  ScanJsonObject(range.Read(0, range.size, "the index"), "it", [&](const JsonItem& item) {
    if (item.path.size() != 2 || item.path[0] != "weight_map") return;
    if (item.type != JsonItem::Type::kText) {
      throw BadInput(fmt::format("its weight_map has no file name for '{}'", item.path[1]));
    }
    file_of[item.path[1]] = &*files.emplace(item.text).first;
  });
  if (file_of.empty())
    throw BadInput("it is JSON without a \"weight_map\", so it is no checkpoint");
  return file_of;
}

void AdoptPart(Checkpoint& whole, const Checkpoint& part) {
  whole.format = part.format.starts_with("torch") ? "torch-index" : part.format + "-index";
  whole.writer = part.writer;
  whole.tensors_only = whole.files.empty() ? part.tensors_only : whole.tensors_only;
  whole.files.push_back(part.path);
}

}  // namespace

Checkpoint ReadWholeFile(const fs::path& path, const ReadOptions& options) {
  const FileRange range = OpenPart(path);
  std::optional<Checkpoint> checkpoint =
      Naming(path, [&] { return ReadContainer(path, range, options); });
  if (!checkpoint) return ReadRankFiles({{path}, "", true}, options);
  checkpoint->path = path;
  checkpoint->files = {path};
  return *std::move(checkpoint);
}

Checkpoint ReadIndexed(const fs::path& index, const ReadOptions& options) {
  return Naming(index, [&] {
    std::set<std::string> files;
    auto file_of = ReadWeightMap(index, files);
    for (const std::string& name : files) OpenPart(PathInside(index.parent_path(), name));
    Checkpoint whole;
    std::vector<std::string> unlisted;
    for (const std::string& name : files) {
      Checkpoint part = ReadWholeFile(index.parent_path() / name, options);
      AdoptPart(whole, part);
      for (Entry& entry : part.entries) {
        // A tensor subclass's parts have longer keys than the index knows.
        const auto listed = file_of.find(entry.key);
        if (listed != file_of.end() && listed->second != &name) {
          throw BadFile(part.path, fmt::format("it has '{}', which the index puts in another file: "
                                               "are the files from two different saves?",
                                               entry.key));
        }
        if (listed == file_of.end()) unlisted.push_back(entry.key);
        if (listed != file_of.end()) listed->second = nullptr;
        whole.Add(std::move(entry));
      }
    }
    for (const auto& [key, name] : file_of) {
      if (name == nullptr) continue;
      throw BadFile(index.parent_path() / *name,
                    fmt::format("it lacks '{}', which the index puts there: are the files from two "
                                "different saves?",
                                key));
    }
    if (!unlisted.empty()) whole.notes.push_back("the index leaves out " + QuotedFew(unlisted));
    whole.files.push_back(index);
    return whole;
  });
}

Checkpoint ReadParts(const std::vector<fs::path>& paths, const ReadOptions& options) {
  Checkpoint whole;
  std::unordered_map<std::string, const fs::path*> file_of;
  for (const fs::path& path : paths) {
    Checkpoint part = ReadWholeFile(path, options);
    AdoptPart(whole, part);
    for (Entry& entry : part.entries) {
      const auto [other, is_new] = file_of.emplace(entry.key, &path);
      // Each file of a split GGUF may repeat the metadata.
      if (!is_new && entry.standing == Standing::kAuxiliary) continue;
      if (!is_new) {
        throw BadFile(path, fmt::format("'{}' is also in {}, and no index says how they combine",
                                        entry.key, other->second->filename().string()));
      }
      whole.Add(std::move(entry));
    }
  }
  whole.notes.emplace_back("there is no index; the numbered files were read together");
  return whole;
}

}  // namespace shardcheck
