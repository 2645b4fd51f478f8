#include "harness/libtorch/world/rank_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <iomanip>
#include <sstream>
#include <system_error>

namespace shardcheck::internal {
namespace {

// A message is a word and its fields, ended by a NUL.
std::string ErrorMessage(const char* word, const Thrown& thrown) {
  std::ostringstream fields;
  fields << word << ' ' << std::quoted(thrown.type) << ' ' << std::quoted(thrown.text);
  std::string message = fields.str();
  std::erase(message, '\0');
  return message;
}

void WriteMessage(int pipe, const std::string& message) {
  // The child is killed rather than left to exit, so what it printed must be out by then.
  std::fflush(nullptr);
  for (size_t sent = 0; sent <= message.size();) {
    const ssize_t count = write(pipe, message.c_str() + sent, message.size() + 1 - sent);
    if (count < 0 && errno != EINTR) _exit(EXIT_FAILURE);
    if (count > 0) sent += count;
  }
}

void ApplyMessage(const std::string& message, RankOutcome& outcome) {
  std::istringstream fields(message);
  std::string word;
  fields >> word;
  if (word == "called") {
    LedgerEntry& call = outcome.calls.emplace_back();
    fields >> call.op >> call.group >> call.peer >> call.count >> std::quoted(call.dtype) >>
        std::quoted(call.reduce) >> call.tag;
    for (int member = 0; fields >> member;) call.members.push_back(member);
  } else if (word == "finished") {
    if (outcome.ending == RankOutcome::Ending::kRunning) {
      outcome.ending = RankOutcome::Ending::kFinished;
    }
  } else if (outcome.ending != RankOutcome::Ending::kRaised) {
    outcome.ending =
        word == "raised" ? RankOutcome::Ending::kRaised : RankOutcome::Ending::kDropped;
    fields >> std::quoted(outcome.error_type) >> std::quoted(outcome.error_text);
  }
}

// Applies the whole messages from `begin` on, and returns where they end.
size_t ApplyMessages(const std::string& record, size_t begin, RankOutcome& outcome) {
  for (size_t end = 0; (end = record.find('\0', begin)) != std::string::npos; begin = end + 1) {
    ApplyMessage(record.substr(begin, end - begin), outcome);
  }
  return begin;
}

std::string DescribeDeath(int status) {
  if (WIFEXITED(status)) return "exit code " + std::to_string(WEXITSTATUS(status));
  const char* name = sigabbrev_np(WTERMSIG(status));
  return name != nullptr ? std::string("SIG") + name : "signal " + std::to_string(WTERMSIG(status));
}

[[noreturn]] void RunChild(pid_t parent, int pipe,
                           const std::function<void(const RankReporter&)>& run) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(EXIT_FAILURE);
  const RankReporter reporter(pipe);
  try {
    run(reporter);
    reporter.Finished();
  } catch (...) {
    reporter.Raised(CurrentException());
  }
  for (;;) pause();
}

}  // namespace

void RankReporter::Called(const LedgerEntry& call) const {
  std::ostringstream fields;
  fields.imbue(std::locale::classic());
  fields << "called " << call.op << ' ' << call.group << ' ' << call.peer << ' ' << call.count
         << ' ' << std::quoted(call.dtype) << ' ' << std::quoted(call.reduce) << ' ' << call.tag;
  for (const int member : call.members) fields << ' ' << member;
  WriteMessage(pipe_, fields.str());
}

void RankReporter::Raised(const Thrown& thrown) const {
  WriteMessage(pipe_, ErrorMessage("raised", thrown));
}

void RankReporter::Finished() const { WriteMessage(pipe_, "finished"); }

RankProcess::RankProcess(const std::function<void(const RankReporter&)>& run) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make a pipe for a rank");
  }
  // Or the child would print it again.
  std::fflush(nullptr);
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ == 0) RunChild(parent, ends[1], run);
  const int error = errno;
  close(ends[1]);
  if (pid_ < 0) {
    close(ends[0]);
    throw std::system_error(error, std::generic_category(), "cannot fork a rank");
  }
  pipe_ = ends[0];
  fcntl(pipe_, F_SETFL, O_NONBLOCK);
}

RankProcess::~RankProcess() {
  if (pid_ > 0) {
    kill(pid_, SIGKILL);
    while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
  if (pipe_ >= 0) close(pipe_);
}

void RankProcess::Update() {
  ReadPipe();
  Reap(WNOHANG);
}

void RankProcess::Freeze() {
  if (pid_ > 0) kill(pid_, SIGSTOP);
  Reap(WUNTRACED);
  ReadPipe();
}

void RankProcess::ReadPipe() {
  // As much as a pipe holds, so one read is all that a stopped child can have written.
  std::array<char, 1 << 16> buffer;
  const ssize_t count = pipe_ < 0 ? -1 : read(pipe_, buffer.data(), buffer.size());
  if (count == 0) close(std::exchange(pipe_, -1));
  if (count <= 0) return;
  record_.append(buffer.data(), count);
  applied_ = ApplyMessages(record_, applied_, outcome_);
}

void RankProcess::Reap(int options) {
  if (pid_ <= 0) return;
  int status = 0;
  pid_t changed = 0;
  while ((changed = waitpid(pid_, &status, options)) < 0 && errno == EINTR) {
  }
  if (changed != pid_ || WIFSTOPPED(status)) return;
  pid_ = -1;
  ReadPipe();
  record_.resize(applied_);
  record_ += ErrorMessage("died", {DescribeDeath(status), ""}) + '\0';
  applied_ = ApplyMessages(record_, applied_, outcome_);
}

RankOutcome DecodeRecord(const std::string& record) {
  RankOutcome outcome{RankOutcome::Ending::kRunning};
  ApplyMessages(record, 0, outcome);
  return outcome;
}

}  // namespace shardcheck::internal
