#include "harness/cli/completion.h"

#include <fmt/format.h>

#include <algorithm>

namespace shardcheck {
namespace {

// Arms of a shell `case` on the words typed so far, the most specific first.
std::string CompletionArms(const CLI::App& app, const std::string& typed) {
  std::string arms;
  std::vector<std::string> commands;
  std::vector<std::string> options;
  for (const CLI::App* child : app.get_subcommands(nullptr)) {
    if (child->get_group().empty()) continue;
    commands.push_back(child->get_name());
    arms += CompletionArms(*child, typed + child->get_name() + " ");
  }
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_group().empty() || option->get_lnames().empty()) continue;
    options.push_back("--" + option->get_lnames().front());
    std::string values = option->get_type_name();
    if (values.find('|') == std::string::npos || values.starts_with("FILE")) continue;
    std::replace(values.begin(), values.end(), '|', ' ');
    arms += fmt::format("    '{}'*'{} ') words='{}' ;;\n", typed, options.back(), values);
  }
  return arms + fmt::format("    '{}'*) words='{}' options='{}' ;;\n", typed,
                            fmt::join(commands, " "), fmt::join(options, " "));
}

}  // namespace

std::string CompletionScript(const CLI::App& app, const std::string& shell) {
  return fmt::format(R"sh({}_shardcheck() {{
  local typed='' words='' options='' i
  for ((i = 1; i < COMP_CWORD; i++)); do typed+="${{COMP_WORDS[i]}} "; done
  case $typed in
{}  esac
  [[ ${{COMP_WORDS[COMP_CWORD]}} != -* ]] || words=$options
  COMPREPLY=($(compgen -W "$words" -- "${{COMP_WORDS[COMP_CWORD]}}"))
}}
complete -o default -F _shardcheck shardcheck
)sh",
                     shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "",
                     CompletionArms(app, ""));
}

}  // namespace shardcheck
