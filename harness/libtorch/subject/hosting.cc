#include "harness/libtorch/subject/hosting.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "harness/core/tensor/values.h"
#include "harness/libtorch/subject/catalog.h"
#include "harness/libtorch/subject/steps.h"
#include "harness/protocol/case.h"
#include "harness/protocol/executor.h"
#include "shardcheck/world.h"

namespace shardcheck::internal {
namespace {

// Enough of the checkpoint to tell one data seed from another.
constexpr size_t kSeedBytesMax = 256;

// All simulated ranks die with the process, so the one that kills it must be named first.
struct LastWords {
  const Reporter* reporter;
  pid_t host;
  // For each rank, made beforehand.
  std::vector<std::string> messages;
};

std::atomic<const LastWords*> last_words = nullptr;

void SayLastWords() {
  const int rank = CurrentSimulatedRank();
  // Only once: exit() runs destructors, which may crash.
  const LastWords* words = last_words.exchange(nullptr);
  // A subject's own fork has these handlers too.
  if (rank < 0 || words == nullptr || getpid() != words->host) return;
  words->reporter->SendInCrash(words->messages[rank]);
}

void PrepareLastWords(const Reporter& reporter) {
  if (last_words != nullptr) return;
  auto* words = new LastWords{&reporter, getpid(), {}};
  for (int rank = 0; rank < shardcheck::kWorldMax; ++rank) {
    words->messages.push_back(Dump({{"event", "dying"}, {"rank", rank}}));
  }
  last_words = words;
  struct sigaction action = {};
  action.sa_flags = SA_RESETHAND | SA_NODEFER;
  action.sa_handler = [](int signal) {
    SayLastWords();
    raise(signal);
  };
  for (const int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP}) {
    sigaction(signal, &action, nullptr);
  }
  std::atexit(SayLastWords);
}

Evidence::End EndFor(WorldOutcome::End end) {
  if (end == WorldOutcome::End::kFinished) return Evidence::End::kFinished;
  if (end == WorldOutcome::End::kFailed) return Evidence::End::kFailed;
  return end == WorldOutcome::End::kTimedOut ? Evidence::End::kTimeout : Evidence::End::kDeadlock;
}

}  // namespace

void HostWorld(const Message& request, c10::Device device, Reporter& reporter) {
  PrepareLastWords(reporter);
  const AnySubject& subject = FindSubject(request.fields.at("subject"));
  const int world = request.fields.at("world");
  const RankKind kind = world == kSingleDevice ? RankKind::kSingleDevice : RankKind::kSimulated;
  const SimOptions options = {
      .world = std::max(world, 1),
      .seed = MixSeed(world, std::string_view(request.blob).substr(0, kSeedBytesMax)),
      .device = device,
      .timeout = std::chrono::ceil<std::chrono::milliseconds>(
          Seconds(std::min<double>(request.fields.at("seconds").get<double>(), INT32_MAX))),
      .observer = [&](int rank, const LedgerEntry& call) { reporter.NoteCall(rank, call); }};
  const WorldOutcome outcome = Simulate(options, [&](const Context& context) {
    PerformSteps(subject, request, kind, context, reporter);
  });

  for (int rank = 0; rank < options.world; ++rank) {
    const RankOutcome& own = outcome.ranks[rank];
    if (own.ending == RankOutcome::Ending::kFinished) reporter.Note(&Journal::AddFinished, rank);
    if (own.ending != RankOutcome::Ending::kRaised) continue;
    reporter.Note(&Journal::AddRaised, rank, own.error_type, own.error_text);
  }
  std::fflush(nullptr);
  reporter.Send({{"event", "over"},
                 {"end", EndFor(outcome.end)},
                 {"at_fault", outcome.at_fault},
                 {"text", outcome.message}});
  while (outcome.end == WorldOutcome::End::kTimedOut) pause();
}

}  // namespace shardcheck::internal
