#include "harness/checkpoint/tools/companions.h"
#include "harness/core/base/json.h"
#include "harness/search/toml_document.h"
#include "tests/checkpoints/fuzz/bundle.h"

namespace shardcheck {
namespace {

// The parsers of text: a configuration with the code that it names, JSON's depth, and TOML's.
void ReadTextBundle(std::string_view bundle) {
  const ScratchFolder folder;
  const auto attempt = [](auto read) {
    try {
      read();
    } catch (const BadInput&) {
    } catch (const Json::exception&) {
    } catch (const toml::parse_error&) {
    }
  };
  attempt([&] { Unbundle(bundle, folder.path()); });
  attempt([&] { ReadCompanions(folder.path(), true); });
  attempt([&] { ParseJson(ReadFile(folder.path() / "config.json")); });
  attempt([&] { ParseToml(ReadFile(folder.path() / "suite.toml")); });
}

}  // namespace
}  // namespace shardcheck

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::string_view bundle(data, size);
  if (bundle.find("#file suite.toml") != std::string_view::npos) {
    shardcheck::ReadTextBundle(bundle);
  } else {
    shardcheck::ReadBundle(bundle);
  }
  return 0;
}
