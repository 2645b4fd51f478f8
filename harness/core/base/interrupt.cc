#include "harness/core/base/interrupt.h"

#include <atomic>
#include <csignal>

#include "harness/core/base/errors.h"

namespace shardcheck {
namespace {

std::atomic<bool> interrupted = false;

}  // namespace

void CatchInterrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = true; };
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // Under nohup a hang-up must stay ignored.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
}

void ThrowIfInterrupted() {
  if (interrupted) throw Interrupted();
}

}  // namespace shardcheck
