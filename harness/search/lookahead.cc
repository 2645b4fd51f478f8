#include "harness/search/lookahead.h"

#include <algorithm>

#include "harness/core/base/parallel.h"

namespace shardcheck {

Lookahead::Lookahead(const std::vector<Trial*>& lanes, const std::vector<int>& worlds,
                     const KnownMatcher& known)
    : known_(known), shares_(lanes.size()), steals_(lanes.size() > worlds.size()) {
  // Dealt back and forth from the largest, so that the lanes get about as many ranks each.
  for (size_t i = 0; i < std::max(worlds.size(), lanes.size()); ++i) {
    const size_t place = i % lanes.size();
    const size_t lane = i / lanes.size() % 2 == 0 ? place : lanes.size() - 1 - place;
    shares_[lane].insert(worlds.rbegin()[static_cast<int64_t>(i % worlds.size())]);
  }
  for (size_t lane = 0; lane < lanes.size(); ++lane)
    threads_.emplace_back([this, &trial = *lanes[lane], lane] { Work(trial, lane); });
}

Lookahead::~Lookahead() {
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

int64_t Lookahead::room() const {
  // A lane has work while the others catch up, and a search that ends early wastes little.
  constexpr int64_t kCasesPerLane = 6;
  const std::lock_guard lock(mutex_);
  return kCasesPerLane * std::ssize(shares_) - std::ssize(entries_);
}

void Lookahead::Expect(int64_t number, Case test_case) {
  const std::lock_guard lock(mutex_);
  entries_.push_back(std::make_shared<Entry>(Entry{number, std::move(test_case)}));
  changed_.notify_all();
}

std::optional<Lookahead::Foreseen> Lookahead::Take(int64_t number, const Case& test_case) {
  std::unique_lock lock(mutex_);
  paused_ = false;
  std::erase_if(entries_, [&](const auto& entry) {
    return entry->number < number || (entry->number == number && entry->test_case != test_case);
  });
  changed_.notify_all();
  if (entries_.empty() || entries_.front()->number != number) return std::nullopt;
  const std::shared_ptr<Entry> entry = entries_.front();
  changed_.wait(lock, [&] { return entry->ended; });
  entries_.pop_front();
  if (entry->failure) std::rethrow_exception(entry->failure);
  return std::move(entry->run);
}

void Lookahead::Pause() {
  std::unique_lock lock(mutex_);
  paused_ = true;
  changed_.wait(lock, [&] { return at_work_ == 0; });
}

std::shared_ptr<Lookahead::Entry> Lookahead::NextFor(size_t lane) const {
  std::shared_ptr<Entry> another;
  for (const std::shared_ptr<Entry>& entry : entries_) {
    if (entry->begun) continue;
    if (shares_[lane].contains(entry->test_case.world)) return entry;
    if (steals_ && another == nullptr) another = entry;
  }
  return another;
}

void Lookahead::Work(Trial& trial, size_t lane) {
  // Each message of a rank's would otherwise interrupt one of them.
  RunAsBatch();
  std::unique_lock lock(mutex_);
  while (true) {
    std::shared_ptr<Entry> entry;
    changed_.wait(lock,
                  [&] { return ending_ || (!paused_ && (entry = NextFor(lane)) != nullptr); });
    if (ending_) return;
    entry->begun = true;
    ++at_work_;
    lock.unlock();
    try {
      auto& [attempt, match] = entry->run;
      attempt = trial.Run(entry->test_case);
      if (attempt.verdict.found()) match = known_.Match(trial, entry->test_case, attempt);
    } catch (...) {
      entry->failure = std::current_exception();
    }
    lock.lock();
    entry->ended = true;
    --at_work_;
    changed_.notify_all();
  }
}

}  // namespace shardcheck
