#include "harness/protocol/packed.h"

namespace shardcheck {
namespace {

enum class PackedLayout : uint8_t { kWhole, kOnMesh, kSegments };

void PackLayout(const Layout& layout, Packer& packer) {
  if (const auto* on_mesh = std::get_if<OnMesh>(&layout)) {
    packer.Word(PackedLayout::kOnMesh);
    packer.Words(on_mesh->mesh);
    packer.Word(on_mesh->coordinate.has_value());
    if (on_mesh->coordinate) packer.Words(*on_mesh->coordinate);
    packer.Word(on_mesh->placements.size());
    // The number of words tells the kinds of placement apart.
    for (const Placement& placement : on_mesh->placements) {
      if (const auto* shard = std::get_if<Shard>(&placement)) {
        packer.Words({shard->dim, shard->split_factor});
      } else if (const auto* partial = std::get_if<Partial>(&placement)) {
        packer.Words({static_cast<int64_t>(partial->reduce)});
      } else {
        packer.Words({});
      }
    }
  } else if (const auto* cut = std::get_if<Segments>(&layout)) {
    packer.Word(PackedLayout::kSegments);
    packer.Word(cut->dim);
    packer.Word(cut->segments.size());
    for (const auto& [start, count] : cut->segments) {
      packer.Word(start);
      packer.Word(count);
    }
  } else {
    SHARDCHECK_ASSERT(std::holds_alternative<Whole>(layout));
    packer.Word(PackedLayout::kWhole);
  }
}

Layout UnpackLayout(Unpacker& unpacker) {
  const auto kind = unpacker.Word<PackedLayout>();
  if (kind == PackedLayout::kWhole) return Whole{};
  if (kind == PackedLayout::kSegments) {
    Segments cut = {unpacker.Word(), {}};
    for (int64_t left = unpacker.Word(); left > 0; --left) {
      // Braces evaluate in order.
      cut.segments.push_back({unpacker.Word(), unpacker.Word()});
    }
    return cut;
  }
  OnMesh on_mesh = {unpacker.Words(), std::nullopt, {}};
  if (unpacker.Word<bool>()) on_mesh.coordinate = unpacker.Words();
  for (int64_t left = unpacker.Word(); left > 0; --left) {
    const Shape words = unpacker.Words();
    Placement& placement = on_mesh.placements.emplace_back();
    if (words.size() == 1) placement = Partial{static_cast<Partial::Reduce>(words[0])};
    if (words.size() == 2) placement = Shard{words[0], words[1]};
  }
  return on_mesh;
}

}  // namespace

std::string_view Unpacker::Take(size_t count) {
  SHARDCHECK_ASSERT(count <= rest_.size());
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

std::string PackHoldings(const std::vector<Holding>& holdings) {
  Packer packer;
  for (const Holding& holding : holdings) {
    packer.Text(holding.key);
    packer.Word(holding.role);
    packer.Word(holding.dtype);
    packer.Words(holding.shape);
    PackLayout(holding.layout, packer);
    packer.Words(holding.local_shape);
    packer.Word(holding.meta);
    packer.Text(holding.away);
    packer.Word(holding.contiguous);
    packer.Word(holding.trainable);
    packer.Word(holding.identity);
    packer.Word(holding.address);
    packer.Word(holding.local.has_value());
    if (holding.local) packer.Text(holding.local->bytes());
  }
  return packer.Take();
}

std::vector<Holding> UnpackHoldings(std::string_view bytes) {
  std::vector<Holding> holdings;
  for (Unpacker unpacker(bytes); !unpacker.done();) {
    Holding& holding = holdings.emplace_back();
    holding.key = unpacker.Text();
    holding.role = unpacker.Word<Role>();
    holding.dtype = unpacker.Word<DType>();
    holding.shape = unpacker.Words();
    holding.layout = UnpackLayout(unpacker);
    holding.local_shape = unpacker.Words();
    holding.meta = unpacker.Word<bool>();
    holding.away = unpacker.Text();
    holding.contiguous = unpacker.Word<bool>();
    holding.trainable = unpacker.Word<bool>();
    holding.identity = unpacker.Word<uint64_t>();
    holding.address = unpacker.Word<uint64_t>();
    if (unpacker.Word<bool>()) {
      holding.local = Tensor(holding.dtype, holding.local_shape, unpacker.Text());
    }
  }
  return holdings;
}

}  // namespace shardcheck
