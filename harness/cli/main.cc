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

int Main(int argc, char** argv) {
  Terminal terminal;
  const auto fail = [&](const std::string& message, int exit) {
    terminal.PrintError(message);
    return std::count(argv, argv + argc, std::string_view("--git-bisect")) > 0 ? kBisectAbort
                                                                               : exit;
  };
  try {
    ExplainTermination();
    CatchInterrupts();
    const std::optional<CommandLine> line = ParseCommandLine(argc, argv);
    if (!line) return 0;
    if (line->problem) return RefuseRequest(line->request, *line->problem, terminal);
    return Execute(line->request, terminal);
  } catch (const BadInput& error) {
    return fail(error.what(), kExitBadInput);
  } catch (const Unavailable& error) {
    return fail(error.what(), kExitUnchecked);
  } catch (const std::bad_alloc&) {
    return fail(kOutOfMemory, kExitUnchecked);
  } catch (const std::exception& error) {
    return fail(std::string("a fault in shardcheck itself; please report it: ") + error.what(),
                kExitInternal);
  }
}

}  // namespace
}  // namespace shardcheck

int main(int argc, char** argv) { return shardcheck::Main(argc, argv); }
