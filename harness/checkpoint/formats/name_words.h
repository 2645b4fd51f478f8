#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardcheck {

// What training scripts mean by the names of files, folders and keys. A name is read as its words:
// its runs of letters, in lower case, without a file's extension.

bool HasWord(std::string_view name, const std::vector<std::string_view>& words);

// Only an optimizer's state: "optimizer.pt", "optim_world_size_4_rank_0.pt".
bool NamesOptimizer(std::string_view name);

// Only what a trainer keeps beside the weights: "rng_state_0.pth", "training_args.bin".
bool NamesTrainerState(std::string_view name);

// What an evaluation wrote: "eval_predictions.npy".
bool NamesResults(std::string_view name);

// Only a numbered step of a run: "checkpoint-500", "global_step2", "epoch=1-step=100.ckpt".
bool NamesStep(std::string_view name);

// A step by any reading: also "llama-step-500", "500" and "best".
bool SuggestsStep(std::string_view name);

// The count of steps that a name gives, or else of epochs, or else its last number.
std::optional<int64_t> StepNumber(std::string_view name);

// The name with each run of digits as one '#'.
std::string WithoutNumbers(std::string_view name);

}  // namespace shardcheck
