#include "harness/protocol/executor.h"

#include <numeric>

namespace shardcheck {

std::vector<int> HashSeeds(int world) {
  std::vector<int> seeds(world);
  for (int rank = 0; rank < world; ++rank) seeds[rank] = 1 + rank % kHashSeeds;
  return seeds;
}

std::vector<int> FakeRanks(int world) {
  if (world > 4) return {0, world / 2, world - 1};
  std::vector<int> ranks(world);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

Json EncodeState(const State& state, std::string& blob, bool by_file) {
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
                       {"bytes", tensor.size_bytes()}});
    if (const Tensor::Place& place = tensor.place(); by_file && place.spool && tensor.size() > 0) {
      entries.back().update({{"file", place.spool->path()}, {"offset", place.offset_bytes}});
    } else {
      blob += tensor.Block(0, tensor.size());
    }
  }
  return entries;
}

std::optional<std::string> ExcludedBySubject(Executor& executor, const Subject& subject,
                                             const Case& test_case) {
  if (subject.compiled && test_case.route != kOwn)
    return "a C++ subject has none of PyTorch's routes";
  if (!subject.where_names_world) return std::nullopt;
  const Step admit = {Op::kAdmit, {{"params", test_case.model.params}, {"world", test_case.world}}};
  const Evidence evidence = executor.Perform(subject.name, kSingleDevice, {admit}, {}, false);
  const RankRecord& record = evidence.ranks.front();
  if (evidence.end != Evidence::End::kFinished) {
    throw BadInput(fmt::format("{}::{} has a where that does not return for world={} {}: {} {}",
                               subject.file.string(), subject.name, test_case.world,
                               DescribeBuilds(test_case), record.error_type, record.error_text));
  }
  if (record.reports.at("admission").facts().at("admitted").get<bool>()) return std::nullopt;
  return "the subject's where excludes the world size";
}

}  // namespace shardcheck
