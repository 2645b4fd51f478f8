# Writes OUTPUT, a C++ file that holds the text of FILES and the release's VERSION.
set(entries "")
foreach(path IN LISTS FILES)
  file(READ "${path}" text)
  string(APPEND entries "      {\"${path}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"harness/core/base/embedded.h\"

namespace shardcheck {

const std::map<std::string_view, std::string_view>& EmbeddedFiles() {
  static const std::map<std::string_view, std::string_view> files = {
${entries}  };
  return files;
}

std::string_view Version() { return \"${VERSION}\"; }

}  // namespace shardcheck
")
