#include "harness/checkpoint/tools/companions.h"

#include <set>
#include <sstream>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/listing.h"
#include "harness/core/base/json.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

constexpr const char* kModelConfig = "config.json";
constexpr const char* kTemplatesFolder = "additional_chat_templates";

void CollectTexts(const Json& value, int depth_left, Names& texts) {
  if (value.is_string()) texts.push_back(value.get<std::string>());
  if (!value.is_structured() || depth_left == 0) return;
  for (const Json& item : value) CollectTexts(item, depth_left - 1, texts);
}

// Each value of a field, at any depth. Python writes Infinity into configurations, so the whole may
// be no JSON.
std::vector<Json> FieldsOf(const std::string& config, const char* name) {
  const std::string label = fmt::format("\"{}\"", name);
  std::vector<Json> values;
  std::istringstream text(config);
  for (size_t at = config.find(label); at != std::string::npos; at = config.find(label, at)) {
    at = config.find_first_not_of(" \t\r\n", at + label.size());
    if (at == std::string::npos || config[at] != ':') continue;
    text.seekg(static_cast<int64_t>(at) + 1) >> values.emplace_back();
    at = static_cast<size_t>(text.tellg());
  }
  return values;
}

// Each is "module.Class", or "repository--module.Class" for code that lies elsewhere.
Names ModulesNamedBy(const std::string& config) {
  Names classes;
  for (const Json& map : FieldsOf(config, "auto_map")) CollectTexts(map, 2, classes);
  for (const Json& pipelines : FieldsOf(config, "custom_pipelines")) {
    for (const Json& pipeline : pipelines) {
      if (pipeline.contains("impl")) CollectTexts(pipeline["impl"], 0, classes);
    }
  }
  Names modules;
  for (const std::string& name : classes) {
    if (name.find("--") == std::string::npos) modules.push_back(name.substr(0, name.rfind('.')));
  }
  return modules;
}

// The modules that "from .a import b" or "from .. import (a, b)" may mean, with their leading dots.
Names RelativeImports(const std::string& source) {
  Names modules;
  // Set while the names of one statement go on over lines.
  std::string package;
  for (std::string line : Split(source, '\n')) {
    line.resize(std::min(line.size(), line.find('#')));
    const bool opens = line.find('(') != std::string::npos || !package.empty();
    const bool goes_on = opens && line.find(')') == std::string::npos;
    const auto is_mark = [](char c) { return c == ',' || c == '(' || c == ')'; };
    std::replace_if(line.begin(), line.end(), is_mark, ' ');
    std::istringstream words(line);
    if (package.empty()) {
      std::string from;
      std::string module;
      words >> from >> module;
      if (from != "from" || !module.starts_with('.') || module.size() > kKeyBytesMax) continue;
      modules.push_back(module);
      package = module.ends_with('.') ? module : module + ".";
    }
    for (std::string name; words >> name;) modules.push_back(package + name);
    if (!goes_on) package.clear();
  }
  return modules;
}

class CompanionReader {
 public:
  explicit CompanionReader(fs::path folder) : folder_(std::move(folder)) {}

  const std::string& Add(const fs::path& name) {
    std::error_code error;
    const fs::path path = folder_ / name;
    const Companion companion{ReadFile(path), fs::status(path, error).permissions()};
    return result_.files.emplace(name, companion).first->second.bytes;
  }

  // `module` starts with a dot for `package`, and one more for each package above that. Returns
  // whether it has a file.
  bool AddModule(fs::path package, std::string module) {
    for (module.erase(0, 1); module.starts_with('.'); module.erase(0, 1)) {
      if (package.empty()) return false;
      package = package.parent_path();
    }
    if (module.empty() || module.find_first_of(std::string("/\0", 2)) != std::string::npos)
      return false;
    std::replace(module.begin(), module.end(), '.', '/');
    const fs::path path = package / module;
    if (std::distance(path.begin(), path.end()) > kFolderDepthMax) return false;
    for (fs::path outer = path.parent_path(); !outer.empty(); outer = outer.parent_path()) {
      AddSource(outer / "__init__.py");
    }
    return AddSource(path.string() + ".py") || AddSource(path / "__init__.py");
  }

  bool AddSource(const fs::path& path) {
    const fs::path name = path.lexically_normal();
    std::error_code error;
    if (result_.files.contains(name)) return true;
    if (!fs::is_regular_file(folder_ / name, error)) return false;
    for (const std::string& module : RelativeImports(Add(name)))
      AddModule(name.parent_path(), module);
    return true;
  }

  void AddConfiguration(const std::string& name) {
    const std::string& text = Add(name);
    if (!name.ends_with(kModelConfig)) return;
    for (const std::string& module :
         Decoding(folder_ / name, "configuration", [&] { return ModulesNamedBy(text); })) {
      const std::string file = module + ".py";
      Names& missing = result_.missing;
      if (!AddModule({}, "." + module) && std::count(missing.begin(), missing.end(), file) == 0) {
        missing.push_back(file);
      }
    }
  }

  Companions& result() { return result_; }

 private:
  fs::path folder_;
  Companions result_;
};

void ForgetQuantization(const fs::path& path, std::string& config) {
  Decoding(path, "configuration", [&] {
    if (config.find("load_in_4bit") == std::string::npos) return;
    Json fields = ParseJson(config);
    if (!fields.value("quantization_config", Json::object()).value("load_in_4bit", false)) return;
    fields.erase("quantization_config");
    config = Dump(fields, 2) + "\n";
  });
}

}  // namespace

bool IsCompanionName(const std::string& name) {
  static const std::set<std::string> known = {
      // Models and processors.
      kModelConfig, "adapter_config.json", "audio_tokenizer_config.json", "chat_template.jinja",
      "chat_template.json", "generation_config.json", "hf_quant_config.json",
      "preprocessor_config.json", "processor_config.json", "quant_config.json",
      "quantization_config.json", "quantize_config.json", "sentence_bert_config.json",
      "video_preprocessor_config.json",
      // Tokenizers.
      "added_tokens.json", "bpe.codes", "byte_maps.json", "dict.txt", "emoji.json",
      "entity_vocab.json", "merges.txt", "normalizer.json", "prophetnet.tokenizer",
      "sentencepiece.bpe.model", "sentencepiece.model", "source.spm", "special_tokens_map.json",
      "spiece.model", "spm.model", "spm_char.model", "target.spm", "target_vocab.json",
      "tekken.json", "tiktoken.model", "tokenizer.json", "tokenizer.model", "tokenizer_config.json",
      "vocab-src.json", "vocab-tgt.json", "vocab.json", "vocab.txt", "word_pronunciation.json",
      "word_shape.json"};
  return known.contains(name) || name.ends_with(".tiktoken") ||
         (name.starts_with("tokenizer.model.v") && name.find('.', 16) == std::string::npos);
}

Companions ReadCompanions(const fs::path& folder, bool dequantized) {
  CompanionReader reader(folder);
  reader.AddConfiguration(kModelConfig);
  const Listing listing = List(folder);
  for (const std::string& name : listing.Where(IsCompanionName)) {
    if (name != kModelConfig) reader.AddConfiguration(name);
  }
  if (listing.HasFolder(kTemplatesFolder)) {
    for (const std::string& name : List(folder / kTemplatesFolder).Ending(".jinja")) {
      reader.Add(fs::path(kTemplatesFolder) / name);
    }
  }
  Companions& companions = reader.result();
  if (dequantized) ForgetQuantization(folder / kModelConfig, companions.files[kModelConfig].bytes);
  return std::move(companions);
}

}  // namespace shardcheck
