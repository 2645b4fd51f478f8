#include "harness/core/base/embedded.h"
#include "harness/core/base/text.h"
#include "harness/run/commands.h"

namespace shardcheck {

void WriteStarter(const fs::path& folder, Terminal& terminal) {
  const auto names = {"subjects.py", "suite.toml"};
  for (const char* name : names) {
    std::error_code ignored;
    if (fs::exists(fs::symlink_status(folder / name, ignored))) {
      throw BadInput(fmt::format("{} exists; give init another folder", (folder / name).string()));
    }
    RequireWritable(folder / name);
  }
  for (const char* name : names) {
    WriteFile(folder / name, EmbeddedFiles().at(std::string("harness/run/starter/") + name));
    terminal.Print(Printable(fmt::format("wrote {}\n", (folder / name).string())));
  }
  terminal.Print(
      Printable(fmt::format("Put your model and loader in subjects.py, then: shardcheck run {}\n",
                            ShellWord((folder / "suite.toml").string()))));
}

}  // namespace shardcheck
