// Follows deepspeed/utils/zero_to_fp32.py.

#include "harness/checkpoint/formats/zero.h"

#include <algorithm>
#include <utility>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/coverage.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/checkpoint/formats/torch_tensor.h"
#include "harness/checkpoint/formats/zero_model.h"
#include "harness/core/base/interrupt.h"

namespace shardcheck {
namespace {

// One value for each trainable element: the weights, or one of the optimizer's moments.
struct FlatState {
  const ElementType* type = nullptr;
  // One for each parameter group in stages 1 and 2, and for each rank in stage 3.
  std::vector<FlatBuffer> buffers;
  size_t parts = 0;
};

class ZeroReader {
 public:
  explicit ZeroReader(const std::vector<fs::path>& optimizer_files)
      : optimizer_files_(optimizer_files), world_(std::ssize(optimizer_files)) {}

  void AddOptimizerFile(const TorchFile& file, int rank) {
    const Pickled zero = file.root().At("optimizer_state_dict");
    const int64_t stage = ZeroStage(zero);
    if (rank > 0 && stage != stage_) RefuseMixedZero("its ZeRO stage is not rank 0's");
    stage_ = stage;
    RequireWorld(ZeroWorld(zero), rank);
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

  void AddParameters(Pickled groups, Checkpoint& checkpoint) const {
    AddTrainable(groups, weights_, "", checkpoint);
    for (const auto& [name, moment] : moments_) {
      if (moment.parts == weights_.parts) AddTrainable(groups, moment, name, checkpoint);
    }
  }

  int64_t stage() const { return stage_; }

 private:
  void RequireWorld(int64_t world, int rank) const {
    if (world > world_ && rank == 0) {
      throw BadFile(ZeroFileOfRank(optimizer_files_.front(), world_),
                    fmt::format("it is missing: {} ranks saved this step", world));
    }
    if (world == world_) return;
    RefuseMixedZero(fmt::format("{} ranks saved it, but there are {} such files", world, world_));
  }

  void Append(FlatState& state, const TorchFile& file, Pickled value, size_t group,
              int rank) const {
    DenseTensor part = RequireTensor(file, value);
    if (state.type != nullptr && state.type != part.type) RefuseMixedZero("its dtypes differ");
    state.type = part.type;
    part.chunk.rank = rank;
    const size_t buffer = stage_ == 3 ? rank : group;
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
  void AddTrainable(Pickled groups, const FlatState& state, const std::string& moment,
                    Checkpoint& checkpoint) const {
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
        if (!moment.empty()) key = ZeroMomentKey(key, moment);
        Entry entry = Cover(key, *state.type, shape, std::move(chunks), "part of a flat group");
        entry.standing = moment.empty() ? Standing::kState : Standing::kAuxiliary;
        checkpoint.Add(std::move(entry));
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

  const std::vector<fs::path>& optimizer_files_;
  int64_t world_;
  int64_t stage_ = 0;
  std::string steps_;
  FlatState weights_;
  std::map<std::string, FlatState> moments_;
  // What follows each parameter in stages 1 and 2, through all groups.
  Shape paddings_;
};

}  // namespace

Checkpoint ReadZero(const std::vector<fs::path>& model_files,
                    const std::vector<fs::path>& optimizer_files, const ReadOptions& options) {
  ZeroReader reader(optimizer_files);
  for (int rank = 0; rank < std::ssize(optimizer_files); ++rank) {
    ThrowIfInterrupted();
    const fs::path& path = optimizer_files[rank];
    Naming(path, [&] { reader.AddOptimizerFile(TorchFile(OpenPart(path)), rank); });
  }
  RequireModelFiles(model_files, reader.stage(), std::ssize(optimizer_files));
  Checkpoint checkpoint = ReadZeroModel(
      model_files, reader.stage() == 3,
      [&](Pickled groups, Checkpoint& read) { reader.AddParameters(groups, read); }, options);
  checkpoint.format = fmt::format("deepspeed-zero{}", reader.stage());
  checkpoint.world = static_cast<int>(optimizer_files.size());
  checkpoint.files.insert(checkpoint.files.end(), optimizer_files.begin(), optimizer_files.end());
  return checkpoint;
}

}  // namespace shardcheck
