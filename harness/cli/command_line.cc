#include "harness/cli/command_line.h"

#include <CLI/CLI.hpp>

#include "harness/cli/completion.h"
#include "harness/cli/options.h"
#include "harness/core/base/errors.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

CommandLine ReadLists(const Options& options) {
  CommandLine line = {options.request};
  Request& request = line.request;
  if (!options.versions.empty()) request.bisect.versions = Split(options.versions, ',');
  try {
    request.properties = ParseProperties(options.properties);
    request.requirements = Requirements::Parse(options.requirements);
    for (const std::string& size : ListItems(options.worlds)) {
      request.worlds.push_back(ParseWorldSize(size));
    }
    if (request.worlds.empty() && !options.worlds.empty()) {
      throw BadInput("--world needs at least one size");
    }
    for (const std::string& rule : options.tolerances) {
      request.tolerances.push_back(ParseToleranceRule(rule));
    }
  } catch (const BadInput& error) {
    line.problem = error.what();
  }
  return line;
}

}  // namespace

std::optional<CommandLine> ParseCommandLine(int argc, const char* const* argv) {
  Options options;
  CLI::App app(
      "Checks that a sharded PyTorch model loads, saves, resizes and names its state as it "
      "does on one device.",
      "shardcheck");
  DeclareOptions(app, options);
  if (argc > 1 && argv[1][0] != '-' && std::string_view(argv[1]) != "call") {
    Names commands;
    for (const CLI::App* command : std::as_const(app).get_subcommands(nullptr)) {
      if (!command->get_group().empty()) commands.push_back(command->get_name());
    }
    RequireKnown("command", argv[1], commands);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw BadInput(fmt::format("{}; see shardcheck --help", error.what()));
  }
  if (app.get_subcommands().empty()) {
    throw BadInput("give a command, such as run, diff or init; see shardcheck --help");
  }
  if (app.got_subcommand("golden") && app.get_subcommand("golden")->get_subcommands().empty()) {
    throw BadInput("golden needs record or check; see shardcheck golden --help");
  }
  if (!options.shell.empty()) {
    std::fputs(CompletionScript(app, options.shell).c_str(), stdout);
    return std::nullopt;
  }
  return ReadLists(options);
}

}  // namespace shardcheck
