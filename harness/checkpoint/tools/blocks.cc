#include "harness/checkpoint/tools/blocks.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>

#include "harness/core/base/parallel.h"

namespace shardcheck {
namespace {

int64_t BlockElementsOf(const Reading& reading) {
  const TensorSource& first = *reading.first;
  if (reading.second == nullptr) return first.BlockElements();
  const TensorSource& second = *reading.second;
  const int64_t bytes =
      std::max(first.BlockElements() * first.width(), second.BlockElements() * second.width());
  return std::max<int64_t>(1, bytes / std::max(first.width(), second.width()));
}

class BlockBuffer {
 public:
  Elements Fill(const TensorSource& source, int64_t start, int64_t count) {
    const size_t lines = count * source.width() / sizeof(CacheLine) + 1;
    if (lines_.size() < lines) lines_ = std::vector<CacheLine>(lines);
    char* bytes = reinterpret_cast<char*>(lines_.data());
    source.Read(start, count, bytes);
    return {source.dtype(), bytes};
  }

 private:
  struct alignas(64) CacheLine {
    std::array<char, 64> bytes;
  };
  std::vector<CacheLine> lines_;
};

}  // namespace

void ReadBlocks(std::span<const Reading> readings, std::string_view activity,
                const OnProgress& progress, const std::function<void(const Block&)>& visit) {
  // A worker takes a few neighbouring blocks at once, so that the system reads ahead for it.
  constexpr int64_t kTaskBytes = int64_t{4} << 20;
  struct Plan {
    int64_t first_task;
    int64_t block;
    int64_t task;
  };
  std::vector<Plan> plans;
  int64_t tasks = 0;
  int64_t total = 0;
  for (const Reading& reading : readings) {
    const int64_t block = BlockElementsOf(reading);
    const int64_t task =
        block * std::max<int64_t>(1, kTaskBytes / (block * reading.first->width()));
    plans.push_back({tasks, block, task});
    tasks += (reading.first->size() + task - 1) / task;
    total += reading.first->size() * reading.first->width();
  }
  std::vector<std::array<BlockBuffer, 2>> buffers(WorkerCount());
  std::atomic<int64_t> done = 0;
  ParallelFor(tasks, [&](int64_t task, int worker) {
    const auto plan = std::partition_point(plans.begin(), plans.end(),
                                           [&](const Plan& it) { return it.first_task <= task; }) -
                      1;
    Block block{static_cast<size_t>(plan - plans.begin()), (task - plan->first_task) * plan->task};
    const Reading& reading = readings[block.reading];
    const int64_t end = std::min(reading.first->size(), block.start + plan->task);
    done += (end - block.start) * reading.first->width();
    for (; block.start < end; block.start += block.count) {
      block.count = std::min(plan->block, end - block.start);
      block.first = buffers[worker][0].Fill(*reading.first, block.start, block.count);
      if (reading.second != nullptr) {
        block.second = buffers[worker][1].Fill(*reading.second, block.start, block.count);
      }
      visit(block);
    }
    if (worker == 0 && progress) progress(activity, done, total);
  });
}

std::vector<Errors> MeasureAll(std::span<const Reading> readings, std::string_view activity,
                               const OnProgress& progress) {
  std::vector<Errors> errors(readings.size());
  std::mutex mutex;
  ReadBlocks(readings, activity, progress, [&](const Block& block) {
    const Errors part =
        Measure(block.first, block.second, block.count, readings[block.reading].tolerance);
    if (part.count == 0 && part.tolerance_used == 0) return;
    const std::lock_guard lock(mutex);
    errors[block.reading].Include(part, block.start);
  });
  return errors;
}

}  // namespace shardcheck
