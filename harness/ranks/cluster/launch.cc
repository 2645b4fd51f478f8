#include "harness/ranks/cluster/launch.h"

#include <charconv>
#include <cstdlib>
#include <cstring>

namespace shardcheck {
namespace {

// The value of torchrun's variable or else Slurm's, which is then also given torchrun's name.
int LaunchNumber(const char* name, const char* slurm_name) {
  const char* text = std::getenv(name) != nullptr ? std::getenv(name) : std::getenv(slurm_name);
  int number = -1;
  if (text != nullptr) std::from_chars(text, text + std::strlen(text), number);
  if (number < 0) {
    throw BadInput(
        fmt::format("--cluster needs {} or {}; start shardcheck on each machine with torchrun "
                    "--no-python or srun",
                    name, slurm_name));
  }
  setenv(name, std::to_string(number).c_str(), 1);
  return number;
}

}  // namespace

Launch ReadLaunch() {
  Launch launch{LaunchNumber("RANK", "SLURM_PROCID"), LaunchNumber("WORLD_SIZE", "SLURM_NTASKS")};
  if (launch.machines < 2 || launch.machine >= launch.machines) {
    throw BadInput(fmt::format("--cluster needs two machines or more, but this is number {} of {}",
                               launch.machine, launch.machines));
  }
  const char* local = std::getenv("LOCAL_WORLD_SIZE");
  if (local != nullptr && std::string_view(local) != "1") {
    throw BadInput("shardcheck starts its own ranks; give torchrun --nproc-per-node 1");
  }
  const char* host = std::getenv("MASTER_ADDR");
  if (host == nullptr || std::getenv("MASTER_PORT") == nullptr) {
    throw BadInput("--cluster needs MASTER_ADDR, the first machine's address, and MASTER_PORT");
  }
  launch.host = host;
  return launch;
}

Meeting::Meeting(const std::string& python, const Json& invitation) {
  ExtractPackage(scratch_.path());
  server_ = std::make_unique<ForkServer>(ForkServerOptions{
      .python = python,
      .scratch = scratch_.path(),
      .meeting = {{"invitation", Dump(invitation)}, {"seconds", kMeetingPatience.count()}}});
  server_->AwaitReady(2 * kMeetingPatience);
  const Json& reply = server_->greeting();
  if (reply.contains("problem")) {
    throw Unavailable("the machines did not meet: " + reply["problem"].get<std::string>());
  }
  invitation_ = ParseJson(reply.at("invitation").get<std::string>());
}

}  // namespace shardcheck
