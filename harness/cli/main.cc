#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <string_view>

#include "harness/cli/command_line.h"
#include "harness/core/base/interrupt.h"
#include "harness/run/commands.h"
#include "harness/run/shelf.h"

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

int Main(int argc, const char* const* argv) {
  Terminal terminal;
  const auto fail = [&](const std::string& message, int exit) {
    terminal.PrintError(message);
    return std::count(argv, argv + argc, std::string_view("--git-bisect")) > 0 ? kBisectAbort
                                                                               : exit;
  };
  try {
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

// For the pytest plugin: runs one command for each line of input, on shared interpreters. A line is
// a JSON list: a file for what the command prints, and its arguments. The answer is its exit code.
// An empty line ends it. Interpreters of `python` start ahead of the first line.
int Serve(const char* python) {
  Shelf shelf;
  shelf.StartAhead(python);
  const Descriptor answers(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  for (std::string line; std::getline(std::cin, line) && !line.empty();) {
    const auto words = ParseJson(line).get<Names>();
    const Descriptor output(open(words.at(0).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    dup2(output.number(), STDOUT_FILENO);
    dup2(output.number(), STDERR_FILENO);
    std::vector<const char*> arguments;
    for (const std::string& word : words) arguments.push_back(word.c_str());
    const int exit = Main(static_cast<int>(arguments.size()), arguments.data());
    std::fflush(stdout);
    dprintf(answers.number(), "%d\n", exit);
  }
  return kExitAgree;
}

}  // namespace
}  // namespace shardcheck

int main(int argc, char** argv) {
  shardcheck::ExplainTermination();
  shardcheck::CatchInterrupts();
  const bool serves = argc == 3 && std::string_view(argv[1]) == "--serve";
  return serves ? shardcheck::Serve(argv[2]) : shardcheck::Main(argc, argv);
}
