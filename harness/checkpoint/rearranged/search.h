// The ways to find where ACTUAL's tensors come from.
#pragma once

#include "harness/checkpoint/rearranged/board.h"

namespace shardcheck::rearranged {

// Tries the ways below, the cheapest and surest first, each on what the earlier ones left.
void PlaceAll(Board& board);

// Tensors that have the same elements in the same order, whatever their shapes.
void PlaceWholeTensors(const Round& round, Board& board);

// Large matrices, or stacks of them, that are one tensor's transpose. PlaceLines would find them
// too, but reads everything twice.
void PlaceTransposes(const Round& round, Board& board);

enum class Lines : uint8_t {
  // Along the last two dimensions.
  kOfMatrices,
  // Along any neighbouring dimensions.
  kOfAllDimensions,
  // The same, told apart by the order of their elements too, as lines of few values must be.
  // It is slow, and follows the others only for tensors that they found in part.
  kInOrder,
  // Each element of a small tensor.
  kElements,
};

// Rows or columns that are rows or columns on the other side.
void PlaceLines(const Round& round, Lines lines, Board& board);

// Runs of consecutive elements, as in joined vectors and flat buffers.
void PlaceRuns(const Round& round, Board& board);

// A vector's values repeat too often to tell their order. So it is tried with that of each matrix
// in its module.
void PlaceVectorsAsMatrices(Board& board);

// The biases whose modules' weights have their rows in another order, each with that weight.
std::vector<std::array<int, 2>> FindBiasesApart(const Board& board);

// Repeated rows let several placements be true. Gives like tensors the same one where it is.
void Harmonise(Board& board);

// A hash of the tensor's size and a few of its values, as `dtype` holds them.
uint64_t SampleOf(const Item& item, DType dtype);

// The key with its number at `position` left open: what the same tensor of each layer shares.
std::pair<std::string, Coordinates> KeyBut(const Item& item, size_t position);

// How many pairs of neighbouring letters two keys share.
int Likeness(const std::string& a, const std::string& b);

}  // namespace shardcheck::rearranged
