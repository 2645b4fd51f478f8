#include "harness/checkpoint/formats/rank_state.h"

#include <algorithm>

#include "harness/checkpoint/formats/coverage.h"

namespace shardcheck {
namespace {

using Form = RankedEntry::Form;

// Adds a rank's local tensor to `entry`. Returns false if that made the entry unreadable.
bool AddLocal(RankedEntry& entry, std::variant<DenseTensor, Unreadable> local) {
  if (const auto* unreadable = std::get_if<Unreadable>(&local)) {
    entry.form = Form::kUnreadable;
    entry.literal.text = unreadable->what;
    return false;
  }
  DenseTensor& tensor = std::get<DenseTensor>(local);
  if (tensor.type != entry.type) throw BadInput("its local tensor has another dtype");
  entry.locals.push_back(std::move(tensor.chunk));
  return true;
}

void ReadDTensor(const TorchFile& file, Pickled state, const ReadOptions& options, MeshRanks& ranks,
                 RankedEntry& entry) {
  auto spec = ReadMeshSpec(state.At("_spec"), entry.shape.size(), ranks);
  if (const auto* unreadable = std::get_if<Unreadable>(&spec)) {
    AddLocal(entry, *unreadable);
    return;
  }
  if (!AddLocal(entry, ReadTensor(file, state.At("_local_tensor"), options))) return;
  entry.form = Form::kOnMesh;
  entry.spec = std::make_unique<MeshSpec>(std::get<MeshSpec>(std::move(spec)));
  OnMesh& layout = entry.spec->layout;
  int64_t position = layout.coordinate ? 0 : -1;
  for (size_t axis = 0; layout.coordinate && axis < layout.mesh.size(); ++axis) {
    position = position * layout.mesh[axis] + (*layout.coordinate)[axis];
  }
  entry.positions = {static_cast<int>(position)};
  layout.coordinate.reset();
}

// The state starts with the rank's shards, each a tensor and its metadata.
void ReadShardedTensor(const TorchFile& file, Pickled state, const ReadOptions& options,
                       RankedEntry& entry) {
  entry.form = Form::kBoxes;
  const Pickled shards = state[0];
  for (size_t i = 0; i < shards.size(); ++i) {
    if (!AddLocal(entry, ReadTensor(file, shards[i].At("tensor"), options))) return;
    const Shape offsets = shards[i].At("metadata").At("shard_offsets").Ints();
    std::vector<Extent>& extents = entry.locals.back().extents;
    if (offsets.size() != entry.shape.size() || extents.size() != entry.shape.size()) {
      throw BadInput("a shard has more or fewer dimensions than the tensor");
    }
    for (size_t dim = 0; dim < offsets.size(); ++dim) extents[dim].start = offsets[dim];
  }
}

std::string DescribeRanked(const RankedEntry& entry) {
  if (entry.type == nullptr) return entry.literal.text;
  return fmt::format("{} {}{}", entry.type->name, Describe(entry.shape),
                     entry.spec ? ", " + Describe(Layout(entry.spec->layout)) : "");
}

std::string OtherSave(const std::string& key, const std::string& here, const std::string& before) {
  return fmt::format(
      "'{}' is {} here, but {} in an earlier rank's file: are they from two different saves?", key,
      here, before);
}

// Ranks may differ in their random state or their loss, but save at one point of training.
bool CountsProgress(std::string_view key) {
  const std::string_view name = key.substr(key.rfind('.') + 1);
  return name == "step" || name == "global_step" || name == "global_steps" || name == "epoch" ||
         name == "last_epoch" || name == "iteration";
}

// Optimizers keep their step counts as tensors.
void RequireSameCount(const RankedEntry& merged, const RankedEntry& entry) {
  if (entry.form != Form::kPlain || !entry.shape.empty() || !CountsProgress(entry.key)) return;
  const auto count = [](const RankedEntry& ranked) {
    return DescribeElement(TensorSource(ranked.type->dtype, {}, {ranked.locals[0]}).ReadAll(), 0);
  };
  if (count(entry) != count(merged)) {
    throw BadInput(OtherSave(entry.key, count(entry), count(merged)));
  }
}

std::optional<std::vector<Chunk>> PlaceAll(const RankedEntry& entry, Striding striding) {
  OnMesh layout = entry.spec->layout;
  std::vector<Chunk> chunks;
  for (size_t i = 0; i < entry.locals.size(); ++i) {
    if (entry.positions[i] < 0) continue;
    layout.coordinate = Unravel(entry.positions[i], layout.mesh);
    const std::optional<Region> region =
        MeshRegion(Reordered(layout, entry.spec->order), entry.shape, striding);
    if (!region) return std::nullopt;
    const auto boxes = PlaceInRegion(*region, entry.locals[i], Info(entry.type->dtype).size_bytes);
    if (!boxes) return std::nullopt;
    chunks.insert(chunks.end(), boxes->begin(), boxes->end());
  }
  return chunks;
}

Entry CombineTensor(RankedEntry& entry) {
  if (entry.form != Form::kOnMesh) {
    return Cover(entry.key, *entry.type, entry.shape, std::move(entry.locals),
                 entry.form == Form::kBoxes ? "a ShardedTensor" : "");
  }
  const std::string layout = Describe(Layout(entry.spec->layout));
  for (const Striding striding : entry.spec->stridings) {
    std::optional<std::vector<Chunk>> chunks = PlaceAll(entry, striding);
    if (chunks) return Cover(entry.key, *entry.type, entry.shape, *std::move(chunks), layout);
  }
  return {entry.key, DamagedTensor{entry.type, entry.shape,
                                   "its local tensors do not have the shapes of " + layout}};
}

}  // namespace

void RankedEntry::MarkMisfit(const fs::path& file, std::string problem) {
  form = Form::kUnreadable;
  literal = {std::move(problem)};
  misfit_file = file;
}

RankedEntry RankState::Read(const TorchFile& file, StateWalker& walker, MeshRanks& ranks,
                            const StateWalker::Leaf& leaf) const {
  RankedEntry entry{leaf.key, leaf.standing};
  const std::optional<TensorCall> call = AsTensorCall(leaf.value);
  if (call && call->is_distributed() && !leaf.class_only) {
    ForKey(leaf.key, [&] {
      entry.type = FindTorchType(call->arguments[1].Name());
      if (entry.type == nullptr) {
        AddLocal(entry, Unreadable{fmt::format("a tensor of {}", call->arguments[1].Name())});
        return;
      }
      entry.shape = call->arguments[2].Ints();
      RequireShape(entry.type->dtype, entry.shape);
      if (call->subclass == "DTensor") {
        ReadDTensor(file, call->state.value(), options_, ranks, entry);
      } else {
        ReadShardedTensor(file, call->state.value(), options_, entry);
      }
    });
    return entry;
  }
  StateWalker::Content content = walker.Read(leaf);
  if (auto* tensor = std::get_if<DenseTensor>(&content)) {
    entry.type = tensor->type;
    entry.shape = tensor->shape;
    AddLocal(entry, std::move(*tensor));
  } else if (auto* literal = std::get_if<Literal>(&content)) {
    entry.form = Form::kLiteral;
    entry.literal = std::move(*literal);
  } else {
    AddLocal(entry, std::get<Unreadable>(content));
  }
  return entry;
}

void RankState::Add(const TorchFile& file, const std::string& key, Pickled value, int rank,
                    const fs::path& path) {
  StateWalker walker(file, options_);
  MeshRanks ranks(file);
  walker.Walk(key, value, [&](const StateWalker::Leaf& leaf) {
    Merge(Read(file, walker, ranks, leaf), rank, path);
  });
}

void RankState::Merge(RankedEntry entry, int rank, const fs::path& path) {
  for (Chunk& local : entry.locals) local.rank = rank;
  const auto known = by_key_.find(entry.key);
  RankedEntry& merged = known == by_key_.end() ? entries_.emplace_back() : *known->second;
  if (known == by_key_.end()) {
    merged = std::move(entry);
    merged.first_rank = rank;
    merged.first_lacking = rank == 0 ? 1 : 0;
    merged.files = 1;
    by_key_.emplace(merged.key, &merged);
    return;
  }
  ++merged.files;
  if (rank == merged.first_lacking) ++merged.first_lacking;
  if (!merged.misfit_file.empty()) return;
  if (entry.form == Form::kUnreadable) merged.literal = entry.literal;
  if (entry.form == Form::kUnreadable) merged.form = entry.form;
  if (merged.form == Form::kUnreadable) return;
  const bool dissents = entry.literal.text != merged.literal.text;
  if (entry.form != merged.form || entry.type != merged.type || entry.shape != merged.shape ||
      (entry.spec &&
       (entry.spec->layout != merged.spec->layout || entry.spec->order != merged.spec->order ||
        entry.spec->stridings != merged.spec->stridings)) ||
      (dissents && CountsProgress(entry.key))) {
    std::string problem = OtherSave(entry.key, DescribeRanked(entry), DescribeRanked(merged));
    if (path.empty() || entry.is_sharded() || merged.is_sharded() || CountsProgress(entry.key)) {
      throw BadInput(problem);
    }
    return merged.MarkMisfit(path, std::move(problem));
  }
  RequireSameCount(merged, entry);
  if (dissents) merged.literal.dissent.emplace_back(rank, std::move(entry.literal.text));
  merged.locals.insert(merged.locals.end(), entry.locals.begin(), entry.locals.end());
  merged.positions.insert(merged.positions.end(), entry.positions.begin(), entry.positions.end());
}

Entry Combine(RankedEntry entry) {
  if (entry.form == Form::kLiteral) return {entry.key, std::move(entry.literal), entry.standing};
  if (entry.form == Form::kUnreadable) {
    Unreadable unreadable{entry.literal.text};
    if (!entry.misfit_file.empty()) {
      unreadable.refusal = fmt::format("{}: {} If it is each rank's own state, --exclude it",
                                       entry.misfit_file, unreadable.what);
    }
    return {entry.key, std::move(unreadable), entry.standing};
  }
  Entry combined = CombineTensor(entry);
  combined.standing = entry.standing;
  return combined;
}

}  // namespace shardcheck
