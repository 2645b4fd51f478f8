#pragma once

#include <ATen/core/MT19937RNGEngine.h>
#include <semaphore.h>

#include <chrono>
#include <functional>
#include <optional>

namespace shardcheck::internal {

// Unlike the standard one it does not spin, and ThreadSanitizer knows it.
class Semaphore {
 public:
  Semaphore();
  Semaphore(const Semaphore&) = delete;
  Semaphore& operator=(const Semaphore&) = delete;
  ~Semaphore();

  void Post();
  void Wait();
  // Returns false if nothing was posted in time.
  bool WaitFor(std::chrono::milliseconds timeout);

 private:
  sem_t semaphore_{};
};

// A thread that is kept for the life of the process, because starting one costs more than a small
// world does.
class RankThread {
 public:
  // An idle thread or a new one, which is the caller's until Release().
  static RankThread* Acquire();
  // Requires that the last job has begun. It may still be finishing.
  void Release();

  // Runs `job` with torch's default thread-local state and one intra-op thread.
  void Start(std::function<void()> job);

  // Wakes the thread, whether it waits for a job or in Sleep().
  void Wake() { wake_.Post(); }
  // For the job to call.
  void Sleep() { wake_.Wait(); }

 private:
  RankThread() = default;
  [[noreturn]] void Serve();

  Semaphore wake_;
  std::function<void()> job_;
};

// Keeps ATen's operators on the calling thread. Other threads keep their own setting.
void UseOneIntraOpThread();

// The state of torch's default CPU generator. A process has one, so each simulated rank puts its
// own in place for its turn.
class GeneratorState {
 public:
  explicit GeneratorState(uint64_t seed = 0) : engine_(seed) {}

  void Save();
  void Restore() const;

 private:
  at::mt19937 engine_;
  std::optional<float> next_float_;
  std::optional<double> next_double_;
};

}  // namespace shardcheck::internal
