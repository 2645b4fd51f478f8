#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "harness/core/base/errors.h"
#include "harness/core/base/files.h"

namespace shardcheck {

// Objects keep their order, so that parameters print as the user declared them.
using Json = nlohmann::ordered_json;

// Never throws: bytes that are not UTF-8 are replaced. A negative `indent` gives one line.
std::string Dump(const Json& value, int indent = -1);

// `text` with the bytes that are not UTF-8 replaced, as Dump replaces them.
std::string ValidUtf8(const std::string& text);

// Throws a Json::exception, or BadInput for nesting deep enough to exhaust the stack.
Json ParseJson(std::string_view text);

// Parses a file of ours, and checks that its "format" is from 1 to `format_max`.
// `what` names the kind of file in errors.
Json ReadVersionedJson(const fs::path& path, std::string_view what, int format_max);

// Runs `decode`, and turns what it throws about content into a BadInput that names the file.
template <typename Decode>
auto Decoding(const fs::path& path, std::string_view what, Decode decode) {
  const auto refuse = [&](std::string_view cause) {
    return BadInput(fmt::format("{} is not a usable {}: {}", path.string(), what, cause));
  };
  try {
    return decode();
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw refuse(cause.substr(cause.find("] ") + 2));
  } catch (const BadInput& error) {
    throw refuse(error.what());
  }
}

}  // namespace shardcheck
