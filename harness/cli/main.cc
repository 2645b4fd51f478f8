#include <algorithm>
#include <cstdio>
#include <string_view>

#include "harness/cli/command_line.h"
#include "harness/core/base/interrupt.h"
#include "harness/run/commands.h"

namespace shardcheck {
namespace {

// Libraries allocate in destructors and on other threads, where nothing can catch a failure.
void ExplainTermination() {
  static const std::terminate_handler abort = std::set_terminate([] {
    try {
      if (std::current_exception()) throw;
    } catch (const std::bad_alloc&) {
      std::fprintf(stderr, "shardcheck: %s\n", kOutOfMemory);
      std::_Exit(kExitUnchecked);
    } catch (...) {
      abort();
    }
    abort();
  });
}

}  // namespace
}  // namespace shardcheck

int main(int argc, char** argv) {
  const bool bisects =
      std::find(argv, argv + argc, std::string_view("--git-bisect")) != argv + argc;
  shardcheck::Terminal terminal;
  try {
    shardcheck::ExplainTermination();
    shardcheck::CatchInterrupts();
    const auto line = shardcheck::ParseCommandLine(argc, argv);
    if (!line) return 0;
    return line->problem ? shardcheck::RefuseRequest(line->request, *line->problem, terminal)
                         : shardcheck::Execute(line->request, terminal);
  } catch (const shardcheck::BadInput& error) {
    terminal.PrintError(error.what());
    return bisects ? shardcheck::kBisectAbort : int{shardcheck::kExitBadInput};
  } catch (const shardcheck::Unavailable& error) {
    terminal.PrintError(error.what());
    return bisects ? shardcheck::kBisectAbort : int{shardcheck::kExitUnchecked};
  } catch (const std::bad_alloc&) {
    terminal.PrintError(shardcheck::kOutOfMemory);
    return bisects ? shardcheck::kBisectAbort : int{shardcheck::kExitUnchecked};
  } catch (const std::exception& error) {
    terminal.PrintError(std::string("a fault in shardcheck itself; please report it: ") +
                        error.what());
    return bisects ? shardcheck::kBisectAbort : int{shardcheck::kExitInternal};
  }
}
