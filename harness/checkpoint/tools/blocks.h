#pragma once

#include <functional>
#include <span>
#include <vector>

#include "harness/checkpoint/tools/result.h"
#include "harness/core/tensor/source.h"

namespace shardcheck {

// One tensor to read, or two of one size to read side by side.
struct Reading {
  const TensorSource* first;
  const TensorSource* second = nullptr;
  Tolerance tolerance;
};

struct Block {
  // The index of its Reading.
  size_t reading;
  int64_t start;
  int64_t count;
  // Valid until the visit returns.
  Elements first;
  Elements second;
};

// Reads every tensor on all cores, a block at a time, in memory that does not grow with their size.
// `visit` runs on any thread, in no fixed order.
void ReadBlocks(std::span<const Reading> readings, std::string_view activity,
                const OnProgress& progress, const std::function<void(const Block&)>& visit);

// Compares each pair: the first is what is expected.
std::vector<Errors> MeasureAll(std::span<const Reading> readings, std::string_view activity,
                               const OnProgress& progress);

}  // namespace shardcheck
