#include "harness/core/base/json.h"

namespace shardcheck {

std::string Dump(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string ValidUtf8(const std::string& text) {
  return Json::parse(Dump(text)).get<std::string>();
}

Json ParseJson(std::string_view text) {
  // The library's own callback could do this, but makes parsing a list of objects quadratic.
  constexpr int kDepthMax = 64;
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (c == '\\') ++i;
    if (!quoted) depth += (c == '[' || c == '{' ? 1 : 0) - (c == ']' || c == '}' ? 1 : 0);
    if (depth > kDepthMax) throw BadInput(fmt::format("it nests over {} deep", kDepthMax));
  }
  return Json::parse(text);
}

Json ReadVersionedJson(const fs::path& path, std::string_view what, int format_max) {
  const std::string text = ReadFile(path);
  return Decoding(path, what, [&] {
    if (text.empty()) throw BadInput("it is empty");
    Json document = ParseJson(text);
    if (!document.is_object() || !document.contains("format")) {
      throw BadInput("it has no \"format\" field");
    }
    const Json& format = document["format"];
    if (!format.is_number_integer() || format < 1 || format > format_max) {
      throw BadInput(fmt::format("it has format {}, and this release reads up to format {}",
                                 Dump(format), format_max));
    }
    return document;
  });
}

}  // namespace shardcheck
