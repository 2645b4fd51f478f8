#include "harness/report/paste.h"

#include <fmt/format.h>

#include "harness/core/base/embedded.h"
#include "harness/core/base/text.h"

namespace shardcheck {

void PasteModule(const std::string& name, std::set<std::string>& pasted, std::string& script) {
  if (!pasted.insert(name).second) return;
  constexpr std::string_view kOwnImport = "from .";
  std::string body = fmt::format("\n\n# ---- shardcheck/{}.py ----\n", name);
  bool in_import = false;
  for (const std::string& line :
       Split(EmbeddedFiles().at(fmt::format("harness/python/shardcheck/{}.py", name)), '\n')) {
    if (line.starts_with(kOwnImport)) {
      PasteModule(Split(line.substr(kOwnImport.size()), ' ').front(), pasted, script);
      in_import = line.ends_with('(');
    } else if (in_import) {
      in_import = line != ")";
    } else if (!line.starts_with("from __future__")) {
      body += line + "\n";
    }
  }
  script += body;
}

}  // namespace shardcheck
