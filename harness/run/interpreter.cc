#include "harness/run/interpreter.h"

#include "harness/core/base/embedded.h"
#include "harness/core/base/process.h"
#include "harness/core/base/text.h"

namespace shardcheck {

Json PythonInterpreter::AskFact(const std::string& kind, const std::string& name) const {
  const ScratchFolder scratch;
  const fs::path answer = scratch.path() / "answer.json";
  const std::string script(EmbeddedFiles().at("harness/python/shardcheck/_rank/packages.py"));
  Names words = {python_, "-c", script, kind, name, answer};
  words.insert(words.end(), subject_files_.begin(), subject_files_.end());
  const ProcessResult result = RunProcess(words);
  if (result.code == 127) throw BadInput(result.LastLines(1));
  if (result.code != 0) {
    throw Unavailable(fmt::format("{} cannot look up {}: {}", python_, name, result.LastLines(1)));
  }
  return ParseJson(ReadFile(answer));
}

Pool& PythonInterpreter::pool() {
  if (pool_ == nullptr) pool_ = std::make_unique<Pool>(python_, fs::path(), Seconds(60));
  return *pool_;
}

bool PythonInterpreter::Has(const std::string& dotted_name) { return AskFact("has", dotted_name); }

bool PythonInterpreter::Works(const std::string& capability) { return !pool().Lacks(capability); }

std::optional<std::string> PythonInterpreter::VersionOf(const std::string& package) {
  const Json facts = AskFact("package", package);
  if (facts.is_null()) return std::nullopt;
  return facts.at("version").get<std::string>();
}

int PythonInterpreter::Gpus() { return pool().introduction().at("environment").at("gpus"); }

std::string PythonInterpreter::RepositoryOf(const std::string& package) {
  const Json facts = AskFact("package", package);
  if (facts.is_null()) return "";
  for (const Json& link : facts.at("links")) {
    Names parts = Split(link.get<std::string>(), '/');
    // "https:", "", the host, the owner and the name.
    if (parts.size() < 5 || parts[2] != "github.com") continue;
    parts.resize(5);
    return Join(parts, "/");
  }
  return "";
}

}  // namespace shardcheck
