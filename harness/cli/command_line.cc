#include "harness/cli/command_line.h"

#include <CLI/CLI.hpp>

#include "harness/cli/completion.h"
#include "harness/core/base/errors.h"
#include "harness/protocol/names.h"

namespace shardcheck {
namespace {

// Notes the chosen command's name, and the options that it was given.
void NoteGiven(const CLI::App& app, Options& options) {
  for (const CLI::App* command : app.get_subcommands()) {
    options.command_name += (options.command_name.empty() ? "" : " ") + command->get_name();
    for (const CLI::Option* option : command->parse_order())
      options.given.insert(option->get_name());
    NoteGiven(*command, options);
  }
}

}  // namespace

std::optional<Options> ParseCommandLine(int argc, const char* const* argv) {
  Options options;
  CLI::App app(
      "Checks that a sharded PyTorch model loads, saves, resizes and names its state as it "
      "does on one device.",
      "shardcheck");
  std::string shell;
  DeclareOptions(app, options, shell);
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
  if (!shell.empty()) {
    std::fputs(CompletionScript(app, shell).c_str(), stdout);
    return std::nullopt;
  }
  NoteGiven(app, options);
  return options;
}

}  // namespace shardcheck
