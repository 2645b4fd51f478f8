// What was placed, as the rules that `shardcheck map` prints.
#pragma once

#include "harness/checkpoint/rearranged/leftovers.h"

namespace shardcheck::rearranged {

// With those of ACTUAL's `leftovers` that are excused.
Names DescribePieces(const std::vector<const Piece*>& pieces,
                     const std::vector<Leftover>& leftovers, const Board& board);

// "layers.{i}.up.weight[2:4] for i<32". A long list is cut short.
std::string DescribeRegions(const std::vector<const Leftover*>& leftovers, const Board& board);

// The first few, and how many more there are.
std::string JoinFew(Names texts);

}  // namespace shardcheck::rearranged
