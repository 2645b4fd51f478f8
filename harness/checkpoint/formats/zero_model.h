#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/checkpoint/formats/pickle.h"

namespace shardcheck {

// Adds the trained parameters, and their moments, given the model file's `param_shapes`: a dict of
// names and shapes for each parameter group.
using AddTrained = std::function<void(Pickled groups, Checkpoint& checkpoint)>;

// Reads what a DeepSpeed step keeps in its `*_model_states.pt` files, given in rank order: buffers,
// frozen parameters, ties and counters. `partitioned` is for stage 3, whose modules hold no values.
// Throws BadInput.
Checkpoint ReadZeroModel(const std::vector<fs::path>& model_files, bool partitioned,
                         const AddTrained& add_trained, const ReadOptions& options);

// The stage in an optimizer's state dict. The BF16 optimizer names none, and partitions as stage 1.
int64_t ZeroStage(Pickled optimizer);

// How many ranks the optimizer's state dict says that it was cut over.
int64_t ZeroWorld(Pickled optimizer);

// Throws BadInput unless stage 3 has a model file for each rank, and the other stages have one.
void RequireModelFiles(const std::vector<fs::path>& model_files, int64_t stage, int64_t world);

// The path of another rank's file.
fs::path ZeroFileOfRank(const fs::path& path, size_t rank);

[[noreturn]] void RefuseMixedZero(std::string_view what);

// The key of a parameter's moment.
std::string ZeroMomentKey(std::string_view parameter, std::string_view moment);

}  // namespace shardcheck
