// Follows deepspeed/checkpoint/ds_to_universal.py.

#include "harness/checkpoint/formats/zero_universal.h"

#include <set>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/listing.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/checkpoint/formats/torch_tensor.h"
#include "harness/checkpoint/formats/zero_model.h"
#include "harness/core/base/interrupt.h"

namespace shardcheck {
namespace {

constexpr const char* kMasterFile = "fp32.pt";

// Stages 1 and 2 give {"param": tensor}, and stage 3 a bare tensor that is flat.
StoredTensor ReadUniversalFile(const fs::path& path, const std::optional<Shape>& shape,
                               Checkpoint& checkpoint) {
  ThrowIfInterrupted();
  checkpoint.files.push_back(path);
  return Naming(path, [&]() -> StoredTensor {
    const TorchFile file(OpenPart(path));
    const Pickled root = file.root();
    const DenseTensor tensor =
        RequireTensor(file, root.is(Pickled::Type::kDict) ? root.At("param") : root);
    if (!shape || tensor.shape == *shape) return {tensor.type, {tensor.Source()}};
    RequireShape(tensor.type->dtype, *shape);
    if (tensor.shape != Shape{ElementCount(*shape)}) {
      RefuseMixedZero(fmt::format("it has the shape {}, and the model's file says {}",
                                  Describe(tensor.shape), Describe(*shape)));
    }
    return {tensor.type, {{tensor.type->dtype, *shape, {tensor.Run()}}}};
  });
}

// Returns the parameters' names.
std::set<std::string> AddUniversal(const fs::path& zero, Pickled groups, Checkpoint& checkpoint) {
  std::set<std::string> names;
  for (size_t group = 0; group < groups.size(); ++group) {
    for (size_t i = 0; i < groups[group].size(); ++i) {
      const std::string name(groups[group].Key(i).Text());
      const Shape shape = groups[group].Value(i).Ints();
      if (!names.insert(name).second) RefuseMixedZero(fmt::format("it lists '{}' twice", name));
      const fs::path folder = PathInside(zero, name);
      checkpoint.Add({name, ReadUniversalFile(folder / kMasterFile, shape, checkpoint)});
      for (const char* moment : {"exp_avg", "exp_avg_sq"}) {
        const fs::path path = folder / fmt::format("{}.pt", moment);
        checkpoint.Add({ZeroMomentKey(name, moment), ReadUniversalFile(path, shape, checkpoint),
                        Standing::kAuxiliary});
      }
    }
  }
  return names;
}

}  // namespace

Checkpoint ReadZeroUniversal(const std::vector<fs::path>& model_files, const ReadOptions& options) {
  const fs::path zero = model_files.front().parent_path() / "zero";
  const fs::path settings = zero / "optimizer_state.pt";
  const auto [stage, world] = Naming(settings, [&] {
    const TorchFile file(OpenPart(settings));
    return std::pair(ZeroStage(file.root()), ZeroWorld(file.root()));
  });
  RequireModelFiles(model_files, stage, world);
  std::set<std::string> trained;
  Checkpoint checkpoint = ReadZeroModel(
      model_files, stage == 3,
      [&](Pickled groups, Checkpoint& read) { trained = AddUniversal(zero, groups, read); },
      options);
  std::set<std::string> keys;
  for (const Entry& entry : checkpoint.entries) keys.insert(entry.key);
  // From stages 1 and 2, the model file's buffers, ties and frozen parameters are here too, cast.
  for (const std::string& name : List(zero).folders) {
    if (trained.contains(name)) continue;
    StoredTensor tensor = ReadUniversalFile(zero / name / kMasterFile, std::nullopt, checkpoint);
    const bool is_copy = keys.contains(name);
    checkpoint.Add({is_copy ? "deepspeed.universal." + name : name, std::move(tensor),
                    is_copy ? Standing::kAuxiliary : Standing::kState});
  }
  checkpoint.files.push_back(settings);
  checkpoint.format = "deepspeed-universal";
  checkpoint.world = static_cast<int>(std::clamp<int64_t>(world, 1, kRanksMax));
  return checkpoint;
}

}  // namespace shardcheck
