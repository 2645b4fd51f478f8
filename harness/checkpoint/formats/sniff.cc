#include "harness/checkpoint/formats/sniff.h"

#include <algorithm>

namespace shardcheck {

Container Sniff(const FileRange& range) {
  constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  constexpr std::string_view kLegacyMagicInDigits = "L119547037146038801333356L";
  const std::string start = range.Read(0, std::min<int64_t>(range.size, 64), "its start");
  if (start.empty()) return Container::kEmpty;
  if (start.starts_with("version https://git-lfs")) return Container::kLfsPointer;
  if (start.starts_with("\x93NUMPY")) return Container::kNpy;
  // As a safetensors header's length, this would be far over the limit.
  if (start.starts_with("GGUF")) return Container::kGguf;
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

std::string_view NameForeignStart(const FileRange& range) {
  constexpr size_t kTarMarkOffset = 257;
  const std::string start = range.Read(0, std::min<int64_t>(range.size, 512), "its start");
  if (start.starts_with("\x1f\x8b")) return "compressed by gzip; unpack it first";
  if (start.starts_with("\x28\xb5\x2f\xfd")) return "compressed by zstd; unpack it first";
  if (start.find("ustar") == kTarMarkOffset) return "a tar archive; unpack it first";
  if (start.starts_with("\x89HDF")) return "HDF5, which is not read";
  if (start.starts_with("<")) return "HTML or XML, as a failed download leaves";
  if (start.starts_with("/annex/objects/")) return "a git-annex pointer; run `git annex get`";
  if (start.find_first_not_of('\0') == std::string::npos && start.size() > sizeof(uint64_t)) {
    return "zeros at its start, as an unfinished write or copy leaves";
  }
  return {};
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
