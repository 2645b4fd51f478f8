#pragma once

#include <optional>

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/checkpoint/formats/listing.h"

namespace shardcheck {

// Each takes one iteration's folder, gives nothing if that has another layout, and throws BadInput.

// `torch_dist`: a Distributed Checkpoint with a metadata.json and the ranks' common state.
std::optional<Checkpoint> TryMegatronDist(const Listing& listing, const ReadOptions& options);

// Throws BadFile if `checkpoint`, read as a plain DCP, is a `torch_dist` save that did not finish.
void RequireNotMegatrons(const Listing& listing, const Checkpoint& checkpoint);

// The legacy format: a folder `mp_rank_*` for each model-parallel rank.
std::optional<Checkpoint> TryMegatronRanks(const Listing& listing, const ReadOptions& options);

}  // namespace shardcheck
