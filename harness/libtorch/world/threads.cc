#include "harness/libtorch/world/threads.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>
#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace shardcheck::internal {
namespace {

struct IdleThreads {
  std::mutex mutex;
  std::vector<RankThread*> threads;
};

// Never destroyed, since its threads never end. The child of a fork has none of them.
IdleThreads& Idle() {
  static IdleThreads* idle = [] {
    pthread_atfork(nullptr, nullptr, [] { idle = new IdleThreads; });
    return new IdleThreads;
  }();
  return *idle;
}

at::CPUGeneratorImpl& DefaultGenerator() {
  return *at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>();
}

}  // namespace

Semaphore::Semaphore() { sem_init(&semaphore_, 0, 0); }

Semaphore::~Semaphore() { sem_destroy(&semaphore_); }

void Semaphore::Post() { sem_post(&semaphore_); }

void Semaphore::Wait() {
  while (sem_wait(&semaphore_) != 0) TORCH_INTERNAL_ASSERT(errno == EINTR);
}

bool Semaphore::WaitFor(std::chrono::milliseconds timeout) {
  // sem_clockwait would take a steady clock, but ThreadSanitizer does not know it.
  const auto deadline = std::chrono::system_clock::now().time_since_epoch() +
                        std::min<std::chrono::milliseconds>(timeout, std::chrono::years(1));
  const auto seconds = std::chrono::floor<std::chrono::seconds>(deadline);
  const timespec until{seconds.count(), std::chrono::nanoseconds(deadline - seconds).count()};
  while (sem_timedwait(&semaphore_, &until) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

RankThread* RankThread::Acquire() {
  IdleThreads& idle = Idle();
  const std::lock_guard lock(idle.mutex);
  if (idle.threads.empty()) {
    std::unique_ptr<RankThread> made(new RankThread);
    std::thread(&RankThread::Serve, made.get()).detach();
    return made.release();
  }
  RankThread* thread = idle.threads.back();
  idle.threads.pop_back();
  return thread;
}

void RankThread::Release() {
  IdleThreads& idle = Idle();
  const std::lock_guard lock(idle.mutex);
  idle.threads.push_back(this);
}

void RankThread::Start(std::function<void()> job) {
  job_ = std::move(job);
  Wake();
}

void RankThread::Serve() {
  // A new thread stays clear of torch until it has a job, so the process may fork meanwhile.
  Sleep();
  const at::ThreadLocalState untouched;
  for (;; Sleep()) {
    const std::function<void()> job = std::exchange(job_, nullptr);
    at::ThreadLocalState::setThreadLocalState(untouched);
    UseOneIntraOpThread();
    job();
  }
}

void UseOneIntraOpThread() {
  // at::set_num_threads would also change the default for threads that start later. These two are
  // for the calling thread alone, and not every LibTorch has both.
  static const auto openmp =
      reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  static const auto mkl =
      reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "MKL_Set_Num_Threads_Local"));
  // ATen's first look at the count on a thread overwrites it.
  at::internal::lazy_init_num_threads();
  at::get_num_threads();
  if (openmp != nullptr) openmp(1);
  if (mkl != nullptr) mkl(1);
}

void GeneratorState::Save() {
  at::CPUGeneratorImpl& generator = DefaultGenerator();
  const std::lock_guard lock(generator.mutex_);
  engine_ = generator.engine();
  next_float_ = generator.next_float_normal_sample();
  next_double_ = generator.next_double_normal_sample();
}

void GeneratorState::Restore() const {
  at::CPUGeneratorImpl& generator = DefaultGenerator();
  const std::lock_guard lock(generator.mutex_);
  generator.set_engine(engine_);
  generator.set_next_float_normal_sample(next_float_);
  generator.set_next_double_normal_sample(next_double_);
}

}  // namespace shardcheck::internal
