#include "harness/checkpoint/formats/zero_model.h"

#include <algorithm>
#include <set>

#include "harness/checkpoint/formats/coverage.h"
#include "harness/checkpoint/formats/rank_state.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/core/base/interrupt.h"

namespace shardcheck {
namespace {

class ZeroModelReader {
 public:
  ZeroModelReader(bool partitioned, const ReadOptions& options)
      : partitioned_(partitioned), options_(options), buffers_(options), counters_(options) {}

  void AddFile(const TorchFile& file, int rank) {
    const Pickled root = file.root();
    std::set<std::string_view> buffers;
    const Pickled names = root.At("buffer_names");
    for (size_t i = 0; i < names.size(); ++i) buffers.insert(names[i].Text());
    const Pickled module = root.At("module");
    for (size_t i = 0; i < module.size(); ++i) {
      const std::string key(module.Key(i).Text());
      if (buffers.contains(key)) buffers_.Add(file, key, module.Value(i), rank);
    }
    if (!root.Find("global_steps").is_none()) {
      counters_.Add(file, "deepspeed.global_steps", root.At("global_steps"), rank);
    }
    const Pickled fragments = root.Find("frozen_param_fragments");
    for (size_t i = 0; !fragments.is_none() && i < fragments.size(); ++i) {
      DenseTensor fragment = RequireTensor(file, fragments.Value(i));
      Frozen& frozen = frozen_[std::string(fragments.Key(i).Text())];
      if (frozen.type != nullptr && frozen.type != fragment.type) {
        RefuseMixedZero("its dtypes differ");
      }
      frozen.type = fragment.type;
      fragment.chunk.rank = rank;
      frozen.values.Append(fragment.Run());
    }
  }

  // `file` is the first model file.
  Checkpoint Finish(const TorchFile& file, const AddTrained& add_trained) {
    const Pickled root = file.root();
    for (RankedEntry& buffer : buffers_.entries()) {
      buffer.standing = Standing::kWidened;
      checkpoint_.Add(Combine(std::move(buffer)));
    }
    AddFrozen(root.Find("frozen_param_shapes"));
    trained_start_ = checkpoint_.entries.size();
    add_trained(root.At("param_shapes"), checkpoint_);
    AddAliases(root.Find("shared_params"));
    AddRestOfModule(file, root.At("module"));
    for (RankedEntry& counter : counters_.entries()) {
      counter.standing = Standing::kAuxiliary;
      checkpoint_.Add(Combine(std::move(counter)));
    }
    for (const char* name : {"global_samples", "skipped_steps", "lr_scheduler"}) {
      if (root.Find(name).is_none()) continue;
      StateWalker(file, options_)
          .AddTo(checkpoint_, fmt::format("deepspeed.{}", name), root.At(name), 0,
                 Standing::kAuxiliary);
    }
    AddClientTensors(file);
    const Pickled version = root.Find("ds_version");
    checkpoint_.writer = fmt::format("DeepSpeed {}", version.is_none() ? "" : version.Text());
    checkpoint_.notes.emplace_back(
        "trained weights are the optimizer's fp32 copies; DeepSpeed's configuration, loss scale "
        "and client state other than tensors were not read");
    return std::move(checkpoint_);
  }

 private:
  struct Frozen {
    const ElementType* type = nullptr;
    FlatBuffer values;
  };

  void AddFrozen(Pickled shapes) {
    for (size_t i = 0; !shapes.is_none() && i < shapes.size(); ++i) {
      const std::string key(shapes.Key(i).Text());
      const Frozen& frozen = frozen_[key];
      if (frozen.type == nullptr) throw BadInput(fmt::format("it has no values for '{}'", key));
      const Shape shape = shapes.Value(i).Ints();
      RequireShape(frozen.type->dtype, shape);
      std::vector<Chunk> chunks;
      ForKey(key, [&] {
        frozen.values.Slice(0, ElementCount(shape), 0, Info(frozen.type->dtype).size_bytes, chunks);
      });
      checkpoint_.Add(Cover(key, *frozen.type, shape, std::move(chunks), "frozen"));
    }
  }

  std::map<std::string, size_t, std::less<>> IndexEntries() const {
    std::map<std::string, size_t, std::less<>> index;
    for (size_t i = 0; i < checkpoint_.entries.size(); ++i) index[checkpoint_.entries[i].key] = i;
    return index;
  }

  void AddAliases(Pickled aliases) {
    const auto index = IndexEntries();
    for (size_t i = 0; aliases.is(Pickled::Type::kDict) && i < aliases.size(); ++i) {
      const auto source = index.find(aliases.Value(i).Text());
      if (source == index.end() || index.contains(aliases.Key(i).Text())) continue;
      Entry alias = checkpoint_.entries[source->second];
      alias.key = aliases.Key(i).Text();
      checkpoint_.Add(std::move(alias));
    }
  }

  // What zero_to_fp32.py drops: extra state, and parameters that no optimizer had. In stage 1 those
  // include the frozen ones, which under LoRA are the whole base model.
  void AddRestOfModule(const TorchFile& file, Pickled module) {
    const auto index = IndexEntries();
    StateWalker walker(file, options_);
    const size_t first = checkpoint_.entries.size();
    for (size_t i = 0; i < module.size(); ++i) {
      const std::string key(module.Key(i).Text());
      if (const auto known = index.find(key); known != index.end()) {
        // What `load_module_only` loads in place of a trained weight's fp32 copy.
        if (!partitioned_ && known->second >= trained_start_ && AsTensorCall(module.Value(i))) {
          walker.AddTo(checkpoint_, "deepspeed.module." + key, module.Value(i), 0,
                       Standing::kAuxiliary);
        }
        continue;
      }
      if (partitioned_ && AsTensorCall(module.Value(i)) && !key.ends_with("_extra_state")) {
        checkpoint_.Add({key, Unreadable{"a parameter for which DeepSpeed saved no values"}});
      } else {
        walker.AddTo(checkpoint_, key, module.Value(i), 0, Standing::kWidened);
      }
    }
    for (size_t i = first; i < checkpoint_.entries.size(); ++i) {
      Entry& entry = checkpoint_.entries[i];
      if (entry.literal() != nullptr && entry.standing == Standing::kWidened) {
        entry.standing = Standing::kAuxiliary;
      }
    }
  }

  // A script's own state, such as an EMA of the weights, lies beside DeepSpeed's.
  void AddClientTensors(const TorchFile& file) {
    static const std::set<std::string_view> own = {"module", "optimizer", "lr_scheduler",
                                                   "frozen_param_fragments"};
    const Pickled root = file.root();
    StateWalker walker(file, options_);
    for (size_t i = 0; i < root.size(); ++i) {
      if (!root.Key(i).is(Pickled::Type::kText) || own.contains(root.Key(i).Text())) continue;
      const std::string key = fmt::format("deepspeed.{}", root.Key(i).Text());
      walker.Walk(key, root.Value(i), [&](const StateWalker::Leaf& leaf) {
        if (leaf.class_only || !(AsTensorCall(leaf.value) || AsPickledArray(leaf.value))) return;
        Entry entry = WholeEntry(leaf.key, walker.Read(leaf), Standing::kAuxiliary);
        const StoredTensor* tensor = entry.tensor();
        // Integers and single values are generators, positions and metrics.
        if (tensor != nullptr && tensor->values().size() > 1 &&
            Info(tensor->type->dtype).mantissa_bits > 0) {
          entry.standing = Standing::kState;
        }
        checkpoint_.Add(std::move(entry));
      });
    }
  }

  bool partitioned_;
  ReadOptions options_;
  RankState buffers_;
  RankState counters_;
  std::map<std::string, Frozen> frozen_;
  Checkpoint checkpoint_;
  // The entries before this are buffers and frozen parameters.
  size_t trained_start_ = 0;
};

}  // namespace

Checkpoint ReadZeroModel(const std::vector<fs::path>& model_files, bool partitioned,
                         const AddTrained& add_trained, const ReadOptions& options) {
  ZeroModelReader reader(partitioned, options);
  for (int rank = 0; rank < std::ssize(model_files); ++rank) {
    ThrowIfInterrupted();
    const fs::path& path = model_files[rank];
    Naming(path, [&] { reader.AddFile(TorchFile(OpenPart(path)), rank); });
  }
  const fs::path& first = model_files.front();
  Checkpoint checkpoint =
      Naming(first, [&] { return reader.Finish(TorchFile(OpenPart(first)), add_trained); });
  checkpoint.files.insert(checkpoint.files.begin(), model_files.begin(), model_files.end());
  return checkpoint;
}

int64_t ZeroStage(Pickled optimizer) {
  const Pickled named = optimizer.Find("zero_stage");
  if (named.is_none()) return 1;
  // The stage is an int, or an enum that is called with one.
  const int64_t stage = (named.is(Pickled::Type::kObject) ? named.Arguments()[0] : named).Int();
  if (stage > 3) throw BadInput(fmt::format("ZeRO stage {} is not known", stage));
  return stage;
}

int64_t ZeroWorld(Pickled optimizer) {
  const Pickled counts = optimizer.At("partition_count");
  int64_t world = counts.is_sequence() ? 0 : counts.Int();
  for (size_t i = 0; counts.is_sequence() && i < counts.size(); ++i) {
    world = std::max(world, counts[i].Int());
  }
  return world;
}

void RequireModelFiles(const std::vector<fs::path>& model_files, int64_t stage, int64_t world) {
  const int64_t needed = stage == 3 ? world : 1;
  if (std::ssize(model_files) < needed) {
    throw BadFile(ZeroFileOfRank(model_files.front(), model_files.size()), "it is missing");
  }
  if (std::ssize(model_files) > needed) {
    RefuseMixedZero(fmt::format("{} is one too many", model_files.back().filename().string()));
  }
}

fs::path ZeroFileOfRank(const fs::path& path, size_t rank) {
  std::string name = path.filename();
  const size_t start = name.find("rank_") + 5;
  return path.parent_path() /
         name.replace(start, name.find('_', start) - start, std::to_string(rank));
}

void RefuseMixedZero(std::string_view what) {
  throw BadInput(fmt::format("{}: are the files from two different saves?", what));
}

std::string ZeroMomentKey(std::string_view parameter, std::string_view moment) {
  return fmt::format("deepspeed.optimizer.{}.{}", parameter, moment);
}

}  // namespace shardcheck
