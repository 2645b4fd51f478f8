#pragma once

#include <memory>
#include <string>

#include "harness/ranks/local/fork_server.h"

namespace shardcheck {

// This process's place among those that torchrun or srun started, one on each machine.
struct Launch {
  int machine = 0;
  int machines = 1;
  // The first machine's address.
  std::string host;
};

// Reads the launcher's variables, and sets those that c10d reads. Throws BadInput.
Launch ReadLaunch();

inline constexpr Seconds kMeetingPatience{300};

// A machine's greeting is the invitation's token, then its number in this many digits.
inline constexpr size_t kMachineDigits = 6;

// A seat at c10d's store. On the first machine the store may live only as long as this.
class Meeting {
 public:
  // The first machine leaves `invitation`, and the others' is ignored. Throws Unavailable.
  Meeting(const std::string& python, const Json& invitation);

  // The first machine's "port" and "token", and its "shardcheck" release.
  const Json& invitation() const { return invitation_; }

 private:
  ScratchFolder scratch_;
  std::unique_ptr<ForkServer> server_;
  Json invitation_;
};

}  // namespace shardcheck
