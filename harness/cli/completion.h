#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace shardcheck {

// A script for "bash" or "zsh" that completes `app`'s commands and options, and else file names.
std::string CompletionScript(const CLI::App& app, const std::string& shell);

}  // namespace shardcheck
