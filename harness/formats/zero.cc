// Follows deepspeed/utils/zero_to_fp32.py.

#include "harness/formats/zero.h"

#include <algorithm>
#include <set>
#include <utility>

#include "harness/base/interrupt.h"
#include "harness/formats/bounds.h"
#include "harness/formats/coverage.h"
#include "harness/formats/rank_state.h"
#include "harness/formats/sniff.h"

namespace shardcheck {
namespace {

[[noreturn]] void RefuseMixedZero(std::string_view what) {
  throw BadInput(fmt::format("{}: are the files from two different saves?", what));
}

// One value for each trainable element: the weights, or one of the optimizer's moments.
struct FlatState {
  const ElementType* type = nullptr;
  // One for each parameter group in stages 1 and 2, and for each rank in stage 3.
  std::vector<FlatBuffer> buffers;
  size_t parts = 0;
};

// The name of a numbered file with another number.
std::string Renumbered(const fs::path& path, size_t rank) {
  std::string name = path.filename();
  const size_t start = name.find("rank_") + 5;
  return name.replace(start, name.find('_', start) - start, std::to_string(rank));
}

class ZeroReader {
 public:
  ZeroReader(const std::vector<fs::path>& optimizer_files, const ReadOptions& options)
      : optimizer_files_(optimizer_files),
        world_(std::ssize(optimizer_files)),
        options_(options),
        repeated_(options) {}

  void AddOptimizerFile(const TorchFile& file, int rank) {
    const Pickled zero = file.root().At("optimizer_state_dict");
    // The stage is an int, or an enum that is called with one.
    const Pickled named = zero.At("zero_stage");
    const int64_t stage = (named.is(Pickled::Type::kObject) ? named.Arguments()[0] : named).Int();
    if (stage > 3) throw BadInput(fmt::format("ZeRO stage {} is not known", stage));
    if (rank > 0 && stage != stage_) RefuseMixedZero("its ZeRO stage is not rank 0's");
    stage_ = stage;
    RequireWorld(zero.At("partition_count"), rank);
    const Pickled groups =
        zero.At(stage == 3 ? "fp32_flat_groups" : "single_partition_of_fp32_groups");
    for (size_t i = 0; i < groups.size(); ++i) Append(weights_, file, groups[i], i, rank);
    const Pickled paddings = zero.Find("param_alignment_paddings");
    for (size_t group = 0; rank == 0 && !paddings.is_none() && group < paddings.size(); ++group) {
      for (size_t i = 0; i < paddings[group].size() && std::ssize(paddings_) < kKeysMax; ++i) {
        paddings_.push_back(std::clamp<int64_t>(paddings[group][i].Int(), 0, kTensorBytesMax));
      }
    }
    AddMoments(file, zero.Find(stage == 3 ? "optimizer_state_dict" : "base_optimizer_state"), rank);
  }

  void AddModelFile(const TorchFile& file, int rank) {
    const Pickled root = file.root();
    std::set<std::string_view> buffers;
    const Pickled names = root.At("buffer_names");
    for (size_t i = 0; i < names.size(); ++i) buffers.insert(names[i].Text());
    const Pickled module = root.At("module");
    for (size_t i = 0; i < module.size(); ++i) {
      const std::string key(module.Key(i).Text());
      if (buffers.contains(key)) repeated_.Add(file, key, module.Value(i), rank);
    }
    if (!root.Find("global_steps").is_none()) {
      counters_.Add(file, "deepspeed.global_steps", root.At("global_steps"), rank);
    }
    const Pickled fragments = root.Find("frozen_param_fragments");
    for (size_t i = 0; !fragments.is_none() && i < fragments.size(); ++i) {
      Append(frozen_[std::string(fragments.Key(i).Text())], file, fragments.Value(i), 0, rank,
             true);
    }
  }

  // `file` is the first model file.
  Checkpoint Finish(const TorchFile& file) {
    const Pickled root = file.root();
    for (RankedEntry& buffer : repeated_.entries()) {
      buffer.standing = Standing::kWidened;
      checkpoint_.Add(Combine(std::move(buffer)));
    }
    AddFrozen(root.Find("frozen_param_shapes"));
    AddTrainable(root.At("param_shapes"), weights_, "");
    AddAliases(root.Find("shared_params"));
    AddRestOfModule(file, root.At("module"));
    for (const auto& [name, moment] : moments_) {
      if (moment.parts == weights_.parts) AddTrainable(root.At("param_shapes"), moment, name);
    }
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
    const Pickled version = root.Find("ds_version");
    checkpoint_.format = fmt::format("deepspeed-zero{}", stage_);
    checkpoint_.writer = fmt::format("DeepSpeed {}", version.is_none() ? "" : version.Text());
    checkpoint_.world = static_cast<int>(world_);
    checkpoint_.notes.emplace_back(
        "the weights are the optimizer's fp32 copies; DeepSpeed's configuration, loss scale and "
        "client state were not read");
    return std::move(checkpoint_);
  }

  int64_t stage() const { return stage_; }

 private:
  void RequireWorld(Pickled counts, int rank) const {
    int64_t world = counts.is_sequence() ? 0 : counts.Int();
    for (size_t i = 0; counts.is_sequence() && i < counts.size(); ++i) {
      world = std::max(world, counts[i].Int());
    }
    const fs::path& first = optimizer_files_.front();
    if (world > world_ && rank == 0) {
      throw BadFile(first.parent_path() / Renumbered(first, world_),
                    fmt::format("it is missing: {} ranks saved this step", world));
    }
    if (world == world_) return;
    RefuseMixedZero(fmt::format("{} ranks saved it, but there are {} such files", world, world_));
  }

  void Append(FlatState& state, const TorchFile& file, Pickled value, size_t group, int rank,
              bool by_group = false) const {
    DenseTensor part = RequireTensor(file, value);
    if (state.type != nullptr && state.type != part.type) RefuseMixedZero("its dtypes differ");
    state.type = part.type;
    part.chunk.rank = rank;
    const size_t buffer = stage_ == 3 && !by_group ? rank : group;
    state.buffers.resize(std::max(state.buffers.size(), buffer + 1));
    state.buffers[buffer].Append(part.Run());
    ++state.parts;
  }

  // The wrapped optimizer has one parameter for each flat group, and state of the same layout.
  void AddMoments(const TorchFile& file, Pickled optimizer, int rank) {
    const Pickled groups = optimizer.Find("state");
    std::string steps;
    for (size_t group = 0; groups.is(Pickled::Type::kDict) && group < groups.size(); ++group) {
      const Pickled state = groups.Value(group);
      for (const char* name : {"exp_avg", "exp_avg_sq", "momentum_buffer"}) {
        const bool in_order = groups.Key(group).is(Pickled::Type::kInt) &&
                              groups.Key(group).Int() == static_cast<int64_t>(group);
        if (!in_order || !AsTensorCall(state.Find(name))) continue;
        Append(moments_[name], file, state.At(name), group, rank);
      }
      if (const Pickled step = state.Find("step"); group == 0 && step.is(Pickled::Type::kInt)) {
        steps = std::to_string(step.Int());
      } else if (group == 0 && AsTensorCall(step)) {
        const TensorSource count = RequireTensor(file, step).Source();
        if (count.size() == 1) steps = DescribeElement(count.ReadAll(), 0);
      }
    }
    if (rank == 0) steps_ = steps;
    if (steps == steps_ || steps.empty() || steps_.empty()) return;
    RefuseMixedZero(fmt::format("it is at step {}, and rank 0 at step {}", steps, steps_));
  }

  void AddFrozen(Pickled shapes) {
    for (size_t i = 0; !shapes.is_none() && i < shapes.size(); ++i) {
      const std::string key(shapes.Key(i).Text());
      const FlatState& state = frozen_[key];
      if (state.type == nullptr) throw BadInput(fmt::format("it has no values for '{}'", key));
      const Shape shape = shapes.Value(i).Ints();
      RequireShape(state.type->dtype, shape);
      std::vector<Chunk> chunks;
      ForKey(key, [&] {
        state.buffers[0].Slice(0, ElementCount(shape), 0, Info(state.type->dtype).size_bytes,
                               chunks);
      });
      checkpoint_.Add(Cover(key, *state.type, shape, std::move(chunks), "frozen"));
    }
  }

  // The chunks of the parameter at `offset`, which it then moves past it.
  std::vector<Chunk> TakeParameter(const FlatState& state, size_t group, int64_t count,
                                   int64_t& offset) const {
    const int64_t width = Info(state.type->dtype).size_bytes;
    std::vector<Chunk> chunks;
    if (stage_ < 3) {
      state.buffers[group].Slice(std::exchange(offset, offset + count), count, 0, width, chunks);
      return chunks;
    }
    const int64_t share = (count + world_ - 1) / world_;
    for (int64_t rank = 0; rank * share < count; ++rank) {
      state.buffers[rank].Slice(offset, std::min(share, count - rank * share), rank * share, width,
                                chunks);
    }
    offset += share;
    return chunks;
  }

  // `moment` is empty for the weights.
  void AddTrainable(Pickled groups, const FlatState& state, const std::string& moment) {
    if (state.type == nullptr || state.buffers.size() != (stage_ == 3 ? world_ : groups.size())) {
      RefuseMixedZero("its parameter groups are not those of the optimizer's files");
    }
    int64_t offset = 0;
    size_t index = 0;
    for (size_t group = 0; group < groups.size(); ++group) {
      if (stage_ < 3) offset = 0;
      for (size_t i = 0; i < groups[group].size(); ++i, ++index) {
        std::string key(groups[group].Key(i).Text());
        const Shape shape = groups[group].Value(i).Ints();
        RequireShape(state.type->dtype, shape);
        auto chunks =
            ForKey(key, [&] { return TakeParameter(state, group, ElementCount(shape), offset); });
        if (stage_ < 3 && index < paddings_.size()) offset += paddings_[index];
        if (!moment.empty()) key = fmt::format("deepspeed.optimizer.{}.{}", key, moment);
        Entry entry = Cover(key, *state.type, shape, std::move(chunks), "part of a flat group");
        entry.standing = moment.empty() ? Standing::kState : Standing::kAuxiliary;
        checkpoint_.Add(std::move(entry));
      }
      if (stage_ < 3 && moment.empty()) RequireUsedUp(state.buffers[group], offset, 2 * world_);
    }
    for (size_t rank = 0; stage_ == 3 && moment.empty() && rank < state.buffers.size(); ++rank) {
      RequireUsedUp(state.buffers[rank], offset, 1);
    }
  }

  static void RequireUsedUp(const FlatBuffer& buffer, int64_t used, int64_t alignment) {
    if ((used + alignment - 1) / alignment == (buffer.size() + alignment - 1) / alignment) return;
    RefuseMixedZero(fmt::format("its parameters have {} values where the optimizer's files have {}",
                                used, buffer.size()));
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

  // What zero_to_fp32.py drops: extra state, and parameters that no optimizer had.
  void AddRestOfModule(const TorchFile& file, Pickled module) {
    const auto index = IndexEntries();
    StateWalker walker(file, options_);
    for (size_t i = 0; i < module.size(); ++i) {
      const std::string key(module.Key(i).Text());
      if (index.contains(key)) continue;
      if (stage_ == 3 && AsTensorCall(module.Value(i))) {
        checkpoint_.notes.push_back(
            fmt::format("the model has '{}', but DeepSpeed saved no values or tie for it", key));
      } else {
        walker.AddTo(checkpoint_, key, module.Value(i), 0, Standing::kAuxiliary);
      }
    }
  }

  const std::vector<fs::path>& optimizer_files_;
  int64_t world_;
  ReadOptions options_;
  int64_t stage_ = 0;
  std::string steps_;
  FlatState weights_;
  std::map<std::string, FlatState> moments_;
  std::map<std::string, FlatState> frozen_;
  // What follows each parameter in stages 1 and 2, through all groups.
  Shape paddings_;
  RankState repeated_;
  RankState counters_{options_};
  Checkpoint checkpoint_;
};

}  // namespace

Checkpoint ReadZero(const std::vector<fs::path>& model_files,
                    const std::vector<fs::path>& optimizer_files, const ReadOptions& options) {
  ZeroReader reader(optimizer_files, options);
  const auto read_each = [&](const std::vector<fs::path>& paths, auto add) {
    for (int rank = 0; rank < std::ssize(paths); ++rank) {
      ThrowIfInterrupted();
      Naming(paths[rank], [&] { (reader.*add)(TorchFile(OpenPart(paths[rank])), rank); });
    }
  };
  read_each(optimizer_files, &ZeroReader::AddOptimizerFile);
  const fs::path& first = model_files.front();
  if (reader.stage() == 3 && model_files.size() < optimizer_files.size()) {
    throw BadFile(first.parent_path() / Renumbered(first, model_files.size()), "it is missing");
  }
  if (model_files.size() != (reader.stage() == 3 ? optimizer_files.size() : 1)) {
    RefuseMixedZero(fmt::format("{} is one too many", model_files.back().filename().string()));
  }
  read_each(model_files, &ZeroReader::AddModelFile);
  Checkpoint checkpoint = Naming(first, [&] { return reader.Finish(TorchFile(OpenPart(first))); });
  checkpoint.files = model_files;
  checkpoint.files.insert(checkpoint.files.end(), optimizer_files.begin(), optimizer_files.end());
  return checkpoint;
}

}  // namespace shardcheck
