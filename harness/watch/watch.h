#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <thread>

#include "harness/ranks/local/channel.h"
#include "harness/watch/system_calls.h"

namespace shardcheck {

// Where a watch interrupts.
struct Trap {
  Misfortune misfortune = Misfortune::kKillAll;
  // Is shown each operation in turn, on the watch's thread, until it returns true.
  std::function<bool(const FileOperation&)> springs;
  // Whether half of a write reaches the file first.
  bool halfway = false;
};

// What a watch saw while it was armed.
struct FileRecord {
  std::vector<FileOperation> operations;
  std::optional<Interruption> interruption;
};

// What a member sends, as one byte. The watch answers with the same.
enum class Signal : char {
  // From here on its operations count.
  kArm = 'a',
  // From here until the release, the operations of its other threads and processes wait. They go on
  // earlier only if nothing else can.
  kDelay = 'd',
  kRelease = 'r',
};

// Sees every change that some processes make under a folder, and can interrupt one.
//
// A process becomes a member by installing the filter, and sending its rank and the listener to the
// watch's socket. What it starts is watched as a part of it. Once the watch has gone, its changes
// to any file fail, so a member must not outlive it.
//
// Before an interruption, the operation is held until every other member can get no further. That
// is the order in which a missing barrier shows, and it is the same in every run.
class FileWatch {
 public:
  // Throws Unavailable.
  explicit FileWatch(const fs::path& folder, std::optional<Trap> trap = std::nullopt);
  ~FileWatch();
  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;

  // The folder of the socket, which is called "socket". A whole path may be too long for one.
  const fs::path& meeting_place() const { return scratch_.path(); }

  // Makes the calling process an armed member, between a fork and an exec. Returns whether it is.
  bool Join(const std::vector<sock_filter>& filter) const;

  // Waits until the members, which the caller has ended, are gone.
  FileRecord Finish();

 private:
  struct Member {
    Descriptor socket;
    Descriptor listener;
    pid_t pid = 0;
    int rank = 0;
    bool armed = false;
    bool delays = false;
    bool killed = false;
    std::vector<seccomp_notif> delayed;
    // The file that has no more room.
    std::string full;
  };

  void Serve();
  void Admit();
  void Hear(Member& member);
  void Answer(Member& member);
  void Release(Member& member);
  // Whether all members have been asleep for a few looks in a row.
  bool HasSettled();
  void Interrupt();

  fs::path folder_;
  std::optional<Trap> trap_;
  ScratchFolder scratch_;
  Descriptor place_;
  Descriptor door_;
  std::deque<Member> members_;
  FileRecord watched_;
  // The member and the call that the trap holds.
  Member* caught_ = nullptr;
  seccomp_notif caught_call_ = {};
  Clock::time_point held_since_;
  int quiet_looks_ = 0;
  std::atomic<bool> finishing_ = false;
  std::thread thread_;
};

// Why no process can be watched on this machine, if none can.
std::optional<std::string> WhyNoWatch();

}  // namespace shardcheck
