#include "harness/checkpoints/companions.h"

#include <set>
#include <sstream>

#include "harness/base/json.h"
#include "harness/base/text.h"
#include "harness/formats/listing.h"

namespace shardcheck {
namespace {

constexpr const char* kModelConfig = "config.json";
constexpr const char* kTemplatesFolder = "additional_chat_templates";

void CollectTexts(const Json& value, int depth_left, Names& texts) {
  if (value.is_string()) texts.push_back(value.get<std::string>());
  if (!value.is_structured() || depth_left == 0) return;
  for (const Json& item : value) CollectTexts(item, depth_left - 1, texts);
}

// One field's value. Python writes Infinity into configurations, so the whole may be no JSON.
Json FieldOf(const std::string& config, const char* name) {
  const size_t colon = config.find(':', config.find(fmt::format("\"{}\"", name)));
  if (colon == std::string::npos) return {};
  Json value;
  std::istringstream(config.substr(colon + 1)) >> value;
  return value;
}

// Each is "module.Class", or "repository--module.Class" for code that lies elsewhere.
Names ModulesNamedBy(const std::string& config) {
  Names classes;
  CollectTexts(FieldOf(config, "auto_map"), 2, classes);
  for (const Json& pipeline : FieldOf(config, "custom_pipelines")) {
    if (pipeline.contains("impl")) CollectTexts(pipeline["impl"], 0, classes);
  }
  Names modules;
  for (const std::string& name : classes) {
    if (name.find("--") == std::string::npos) modules.push_back(name.substr(0, name.rfind('.')));
  }
  return modules;
}

// The modules that "from .a import b" or "from . import a, b" may mean, from the file's own folder.
Names RelativeImports(const std::string& source) {
  Names modules;
  for (std::string line : Split(source, '\n')) {
    line.resize(std::min(line.size(), line.find('#')));
    std::replace_if(
        line.begin(), line.end(), [](char c) { return c == ',' || c == '(' || c == ')'; }, ' ');
    std::istringstream words(line);
    std::string from;
    std::string module;
    words >> from >> module;
    if (from != "from" || !module.starts_with('.') || module.starts_with("..")) continue;
    module.erase(0, 1);
    if (!module.empty()) modules.push_back(module);
    for (std::string name; words >> name;) {
      modules.push_back(module.empty() ? name : module + "." + name);
    }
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

  // `module` is dotted, and starts in `package`. Returns whether it has a file.
  bool AddModule(const fs::path& package, std::string module) {
    if (module.empty() || module.starts_with('.') || module.find('/') != std::string::npos) {
      return false;
    }
    std::replace(module.begin(), module.end(), '.', '/');
    for (const fs::path& name : {package / (module + ".py"), package / module / "__init__.py"}) {
      std::error_code error;
      if (result_.files.contains(name)) return true;
      if (!fs::is_regular_file(folder_ / name, error)) continue;
      for (const std::string& imported : RelativeImports(Add(name))) {
        AddModule(name.parent_path(), imported);
      }
      return true;
    }
    return false;
  }

  void AddConfiguration(const std::string& name) {
    const std::string& text = Add(name);
    if (!name.ends_with(kModelConfig)) return;
    for (const std::string& module :
         Decoding(folder_ / name, "configuration", [&] { return ModulesNamedBy(text); })) {
      const std::string file = module + ".py";
      Names& missing = result_.missing;
      if (!AddModule({}, module) && std::count(missing.begin(), missing.end(), file) == 0) {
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
    const Json quantization = FieldOf(config, "quantization_config");
    if (!quantization.is_object() || !quantization.value("load_in_4bit", false)) return;
    Json fields = ParseJson(config);
    fields.erase("quantization_config");
    config = Dump(fields, 2) + "\n";
  });
}

}  // namespace

bool IsCompanionName(const std::string& name) {
  static const std::set<std::string> known = {
      // Models and processors.
      kModelConfig, "audio_tokenizer_config.json", "chat_template.jinja", "chat_template.json",
      "generation_config.json", "hf_quant_config.json", "preprocessor_config.json",
      "processor_config.json", "quant_config.json", "quantization_config.json",
      "quantize_config.json", "sentence_bert_config.json", "video_preprocessor_config.json",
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
