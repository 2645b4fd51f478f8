#include "harness/run/requirements.h"

#include <algorithm>
#include <charconv>

#include "harness/core/base/text.h"

namespace shardcheck {

int ParseWorldSize(const std::string& text) {
  int size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || end != text.data() + text.size() || size < 1 ||
      size > kFakeWorldMax) {
    throw BadInput(fmt::format("'{}' is not a world size from 1 to {}", text, kFakeWorldMax));
  }
  return size;
}

Names ListItems(std::string list) {
  std::erase(list, ' ');
  return list.empty() ? Names() : Split(list, ',');
}

Requirements Requirements::Parse(const std::string& list) {
  constexpr std::string_view kWorld = "world>=";
  Names known = KindsOfRanks();
  known.insert(known.end(), {"cpu", "cuda", "split", "world>=N"});
  Requirements parsed;
  for (const std::string& item : ListItems(list)) {
    if (item.starts_with(kWorld)) {
      parsed.world_min_ = std::max(parsed.world_min_, ParseWorldSize(item.substr(kWorld.size())));
    } else {
      RequireKnown("requirement", item, known);
      parsed.words_.push_back(item);
    }
  }
  return parsed;
}

void Requirements::Add(const Requirements& more) {
  words_.insert(words_.end(), more.words_.begin(), more.words_.end());
  world_min_ = std::max(world_min_, more.world_min_);
}

std::vector<std::string> Requirements::Unmet(const Backend& backend, const Tally& tally) const {
  std::vector<std::string> unmet;
  const int largest = tally.by_world.empty() ? 0 : tally.by_world.rbegin()->first;
  for (const std::string& word : words_) {
    if (word == "split") {
      if (tally.split == 0) unmet.emplace_back("split is required, but no case split a tensor");
    } else if (largest == 0) {
      unmet.push_back(word + " is required, but no case ran on ranks");
    } else if (word != backend.ranks && word != backend.device) {
      unmet.push_back(fmt::format("{} is required, but cases ran with {} on {}; torch sees {}",
                                  word, backend.ranks, backend.device,
                                  Counted(backend.gpus, "GPU")));
    }
  }
  if (largest < world_min_) {
    unmet.push_back(fmt::format("world>={} is required, but the largest world had {}", world_min_,
                                Counted(largest, "rank")));
  }
  return unmet;
}

}  // namespace shardcheck
