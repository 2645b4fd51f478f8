#include "harness/ranks/local/fork_server.h"

#include <sys/wait.h>

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

// A server whose interpreter is a shell script.
ForkServerOptions ServedByScript(const ScratchFolder& scratch, const std::string& script) {
  const fs::path python = scratch.path() / "python";
  WriteFile(python, "#!/bin/sh\n" + script);
  fs::permissions(python, fs::perms::owner_all);
  return {.python = python, .scratch = scratch.path(), .hash_seed = 7};
}

TEST(ForkServer, AnInterpreterThatEndsIsRefusedWithItsLastWords) {
  const ScratchFolder scratch;
  ForkServer server(ServedByScript(scratch, "echo first; echo seed $PYTHONHASHSEED >&2; exit 1"));
  EXPECT_REFUSED("did not get through importing torch: seed 7", server.AwaitReady(Seconds(60)));
}

TEST(ForkServer, AnInterpreterThatNeverAnswersIsUnavailableAndIsEnded) {
  const ScratchFolder scratch;
  {
    ForkServer server(ServedByScript(scratch, "exec sleep 600"));
    EXPECT_THROW(server.AwaitReady(Seconds(0.1)), Unavailable);
  }
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

}  // namespace
}  // namespace shardcheck
