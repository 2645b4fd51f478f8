#include "harness/protocol/executor.h"

namespace shardcheck {

std::vector<int> HashSeeds(int world) {
  std::vector<int> seeds(world);
  for (int rank = 0; rank < world; ++rank) seeds[rank] = 1 + rank % kHashSeeds;
  return seeds;
}

Json EncodeSteps(const Steps& steps) {
  Json encoded = Json::array();
  for (const Step& step : steps) encoded.push_back(Json::array({step.name, step.arguments}));
  return encoded;
}

Json EncodeState(const State& state, std::string& blob) {
  Json entries = Json::array();
  for (const auto& [key, tensor, same_as] : state) {
    if (!same_as.empty()) {
      entries.push_back({{"key", key}, {"same_as", same_as}});
      continue;
    }
    entries.push_back({{"key", key},
                       {"dtype", Info(tensor.dtype()).name},
                       {"shape", tensor.shape()},
                       {"offset", blob.size()},
                       {"bytes", tensor.bytes().size()}});
    blob += tensor.bytes();
  }
  return entries;
}

}  // namespace shardcheck
