// Follows torch_xla/distributed/fsdp/state_dict_utils.py.

#include "harness/checkpoint/formats/xla.h"

#include <algorithm>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

constexpr std::string_view kShardMetadata = "shard_metadata";

std::string Under(std::string_view prefix, std::string_view name) {
  return prefix.empty() ? std::string(name) : fmt::format("{}.{}", prefix, name);
}

std::string WithoutXlaWrappers(std::string_view key) {
  std::vector<std::string> parts = Split(key, '.');
  std::erase(parts, "_fsdp_wrapped_module");
  std::erase(parts, "_fpw_module");
  return Join(parts, ".");
}

// An optimizer has "state.INDEX.NAME" for each parameter, which here is a shard.
bool IsOptimizerShard(const RankedEntry& entry) {
  const std::vector<std::string> parts = Split(entry.key, '.');
  return entry.form == RankedEntry::Form::kPlain && !entry.shape.empty() && parts.size() >= 3 &&
         parts.end()[-3] == "state" &&
         parts.end()[-2].find_first_not_of("0123456789") == std::string::npos;
}

// Joins the shards along dimension 0, and keeps the first `rows`.
std::vector<Chunk> StackRows(std::vector<Chunk> shards, int64_t rows) {
  int64_t start = 0;
  for (Chunk& shard : shards) {
    Extent& extent = shard.extents[0];
    extent.start = start;
    extent.size = std::min(extent.size, rows - start);
    start += extent.size;
  }
  return shards;
}

}  // namespace

std::optional<XlaPlace> FindXlaPlace(Pickled root) {
  const Pickled metadata = root.Find(kShardMetadata);
  if (metadata.Find("shard_info").is_none()) return std::nullopt;
  const int64_t rank = metadata.At("rank").Int();
  const int64_t world = metadata.At("world_size").Int();
  if (rank < 0 || rank >= world || world > kRanksMax) {
    throw BadInput(fmt::format("it claims to be rank {} of {}", rank, world));
  }
  return XlaPlace{static_cast<int>(rank), static_cast<int>(world)};
}

XlaPlan::XlaPlan(Pickled root) {
  const Pickled metadata = root.At(kShardMetadata);
  int64_t names_left = kKeysMax;
  const auto parameter = [&](std::string_view prefix, Pickled name, Pickled shape) {
    if (--names_left < 0 || prefix.size() + name.Text().size() > kKeyBytesMax) {
      throw BadInput("its shard_metadata is over the limits on keys");
    }
    return Parameter{Under(prefix, name.Text()), shape.Ints()};
  };
  const Pickled units = metadata.At("shard_info");
  for (size_t unit = 0; unit < units.size(); ++unit) {
    const std::string_view prefix = units.Key(unit).Text();
    const Pickled shards = units.Value(unit);
    for (size_t i = 0; i < shards.size(); ++i) {
      const Pickled info = shards.Value(i);
      parameters_[Under(prefix, shards.Key(i).Text())] =
          parameter(prefix, info.At("_orig_name"), info.At("_orig_size"));
    }
  }
  // Each is a list of names, a list of shapes and a list of sizes.
  const Pickled flats = metadata.At("flatten_info");
  for (size_t flat = 0; flat < flats.size(); ++flat) {
    const std::string name(flats.Key(flat).Text());
    const std::string prefix = name.substr(0, name.rfind('.') == SIZE_MAX ? 0 : name.rfind('.'));
    const Pickled info = flats.Value(flat);
    for (size_t i = 0; i < info[0].size(); ++i) {
      flattened_[name].push_back(parameter(prefix, info[0][i], info[1][i]));
    }
  }
}

void XlaPlan::RequireSame(Pickled root) const {
  const XlaPlan other(root);
  if (other.parameters_ == parameters_ && other.flattened_ == flattened_) return;
  throw BadInput("its shard_metadata is not the other ranks': are they from two different saves?");
}

void XlaPlan::AddParameter(const std::string& prefix, const Parameter& parameter,
                           RankedEntry& shards, Checkpoint& checkpoint) const {
  if (!shards.misfit_file.empty()) throw BadFile(shards.misfit_file, shards.literal.text);
  if (shards.form != RankedEntry::Form::kPlain || shards.shape.empty()) {
    throw BadInput("it is not a plain tensor, as a shard is");
  }
  const ElementType& type = *shards.type;
  const auto add = [&](const Parameter& whole, std::vector<Chunk> chunks, const char* layout) {
    checkpoint.Add(Cover(WithoutXlaWrappers(prefix + whole.name), type, whole.shape,
                         std::move(chunks), layout));
  };
  if (shards.shape.size() > 1) {
    RequireShape(type.dtype, parameter.shape);
    if (parameter.shape.size() != shards.shape.size()) throw BadInput("it has another shape");
    return add(parameter, StackRows(std::move(shards.locals), parameter.shape[0]), "padded rows");
  }
  FlatBuffer buffer;
  for (Chunk& shard : shards.locals) buffer.Append(std::move(shard));
  const auto flat = flattened_.find(parameter.name);
  int64_t start = 0;
  for (const Parameter& part : flat == flattened_.end() ? std::vector{parameter} : flat->second) {
    RequireShape(type.dtype, part.shape);
    std::vector<Chunk> chunks;
    buffer.Slice(start, ElementCount(part.shape), 0, Info(type.dtype).size_bytes, chunks);
    start += ElementCount(part.shape);
    add(part, std::move(chunks), "part of a padded flat parameter");
  }
}

void XlaPlan::Consolidate(std::deque<RankedEntry>& entries, Checkpoint& checkpoint) const {
  checkpoint.format = "xla-fsdp";
  checkpoint.writer = "torch_xla FSDP";
  for (; !entries.empty(); entries.pop_front()) {
    RankedEntry& entry = entries.front();
    const std::string key = entry.key;
    if (key.starts_with(Under(kShardMetadata, ""))) continue;
    std::sort(entry.locals.begin(), entry.locals.end(),
              [](const Chunk& a, const Chunk& b) { return a.rank < b.rank; });
    // The model may be under any key, so each ending is tried, longest first.
    auto parameter = parameters_.end();
    size_t start = 0;
    for (size_t dot = 0; dot != std::string::npos && parameter == parameters_.end();) {
      start = dot == 0 ? 0 : dot + 1;
      parameter = parameters_.find(std::string_view(key).substr(start));
      dot = key.find('.', dot + 1);
    }
    if (parameter != parameters_.end()) {
      ForKey(key,
             [&] { AddParameter(key.substr(0, start), parameter->second, entry, checkpoint); });
    } else if (key.find("_fsdp_shard") != std::string::npos && entry.type != nullptr) {
      throw BadInput(fmt::format("its shard_metadata does not describe '{}'", key));
    } else if (IsOptimizerShard(entry)) {
      // Nothing records which parameter it belongs to, so it keeps its padding.
      entry.shape[0] *= std::ssize(entry.locals);
      RequireShape(entry.type->dtype, entry.shape);
      checkpoint.Add(Cover(key, *entry.type, entry.shape,
                           StackRows(std::move(entry.locals), entry.shape[0]), "padded shards"));
    } else {
      entry.key = WithoutXlaWrappers(key);
      checkpoint.Add(Combine(std::move(entry)));
    }
  }
}

}  // namespace shardcheck
