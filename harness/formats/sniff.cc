#include "harness/formats/sniff.h"

#include <algorithm>

namespace shardcheck {

Container Sniff(const FileRange& range) {
  constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  constexpr std::string_view kLegacyMagicInDigits = "L119547037146038801333356L";
  const std::string start = range.Read(0, std::min<int64_t>(range.size, 64), "its start");
  if (start.empty()) return Container::kEmpty;
  if (start.starts_with("version https://git-lfs")) return Container::kLfsPointer;
  // A header's length can start with any bytes, those of the other formats included.
  const bool has_brace = start.size() > 8 && start[8] == '{';
  if (has_brace && start.find_first_not_of('\0', 4) == 8) return Container::kSafetensors;
  if (start.starts_with("PK\3\4")) return Container::kZip;
  if (start.starts_with(kLegacyMagicInDigits)) return Container::kLegacyTorch;
  if (start[0] == '\x80') {
    return start.find(kLegacyMagic) < 16 ? Container::kLegacyTorch : Container::kPickle;
  }
  const size_t first = start.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  if (first != std::string::npos && start[first] == '{') return Container::kJson;
  return has_brace ? Container::kSafetensors : Container::kUnknown;
}

FileRange OpenPart(const fs::path& path) {
  FileRange range = OpenRange(path);
  const Container container = Sniff(range);
  if (container == Container::kEmpty) throw BadFile(path, "it is empty");
  if (container == Container::kLfsPointer) {
    throw BadFile(path, "it is a Git LFS pointer, not the data; run `git lfs pull`");
  }
  return range;
}

}  // namespace shardcheck
