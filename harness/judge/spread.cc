#include "harness/judge/spread.h"

namespace shardcheck {
namespace {

void NotePlacements(const Layout& layout, Spread& spread) {
  const auto* on_mesh = std::get_if<OnMesh>(&layout);
  if (on_mesh == nullptr) return;
  for (size_t axis = 0; axis < on_mesh->placements.size(); ++axis) {
    const auto* shard = std::get_if<Shard>(&on_mesh->placements[axis]);
    spread.strided |= shard != nullptr && shard->split_factor > 1;
    spread.lone_strided |= on_mesh->mesh.size() == 1 && shard != nullptr && shard->split_factor > 1;
    if (std::holds_alternative<Partial>(on_mesh->placements[axis])) {
      spread.partial = true;
      spread.split |= on_mesh->mesh.at(axis) > 1;
    }
  }
}

}  // namespace

void Spread::Add(const Spread& other) {
  for (const auto field : {&Spread::split, &Spread::uneven, &Spread::empty_shard, &Spread::strided,
                           &Spread::lone_strided, &Spread::partial}) {
    this->*field |= other.*field;
  }
}

Spread MeasureSpread(const std::vector<Sighting>& sightings) {
  Spread spread;
  if (sightings.empty()) return spread;
  for (const Holding& first : sightings.front().report->holdings()) {
    NotePlacements(first.layout, spread);
    const int64_t total = ElementCount(first.shape);
    for (const Sighting& sighting : sightings) {
      const Holding* holding = sighting.report->Find(first.key);
      // A stage, or a rank's experts.
      const size_t keys = sighting.report->holdings().size();
      spread.split |=
          keys > 0 && (holding == nullptr || keys > sightings.front().report->holdings().size());
      if (holding == nullptr || std::holds_alternative<UnknownLayout>(holding->layout)) continue;
      const int64_t count = ElementCount(holding->local_shape);
      spread.split |= count > 0 && count < total;
      spread.uneven |= count != ElementCount(first.local_shape);
      spread.empty_shard |= count == 0 && total > 0;
    }
  }
  return spread;
}

}  // namespace shardcheck
