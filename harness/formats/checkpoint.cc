#include "harness/formats/checkpoint.h"

#include <algorithm>
#include <unordered_map>

#include "harness/base/text.h"
#include "harness/formats/bounds.h"
#include "harness/formats/dcp.h"
#include "harness/formats/file_series.h"
#include "harness/formats/folder.h"
#include "harness/formats/four_bit.h"
#include "harness/formats/sniff.h"
#include "harness/formats/whole_files.h"

namespace shardcheck {
namespace {

Checkpoint ReadByContent(const fs::path& path, const ReadOptions& options) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_directory(status)) return ReadFolder(path, options);
  if (!fs::exists(status)) {
    if (std::optional<Checkpoint> ranks = ReadRanksByPrefix(path, options))
      return *std::move(ranks);
  }
  const Container container = Sniff(OpenPart(path));
  if (path.filename() == ".metadata") return ReadDcp({path}, options);
  if (path.extension() == ".distcp") {
    throw BadInput("it is one file of a Distributed Checkpoint; give its folder");
  }
  if (container == Container::kJson) return ReadIndexed(path, options);
  Checkpoint checkpoint = ReadWholeFile(path, options);
  const int64_t parts = GroupIntoSeries({}, {path.filename().string()}).front().total.value_or(1);
  if (parts > 1) {
    checkpoint.notes.push_back(
        fmt::format("by its name it is one of {} parts; give its folder to read them all", parts));
  }
  return checkpoint;
}

// {"a.b": x} and {"a": {"b": y}} flatten to one key, and both must be compared.
void NumberRepeatedKeys(Checkpoint& checkpoint) {
  std::unordered_map<std::string_view, int> uses;
  for (const Entry& entry : checkpoint.entries) uses.emplace(entry.key, 0);
  if (uses.size() == checkpoint.entries.size()) return;
  std::vector<std::string> repeated;
  for (Entry& entry : checkpoint.entries) {
    int& count = uses.at(entry.key);
    if (++count == 1) continue;
    repeated.push_back(entry.key);
    while (uses.contains(fmt::format("{}#{}", entry.key, count))) ++count;
    entry.key += fmt::format("#{}", count);
  }
  checkpoint.notes.push_back("keys that occur twice were numbered: " + QuotedFew(repeated));
}

}  // namespace

void Checkpoint::Add(Entry entry) {
  if (entry.key.size() > kKeyBytesMax) {
    throw BadInput(fmt::format("the key '{}' is over the limit of {} bytes",
                               Abridged(entry.key, 60), kKeyBytesMax));
  }
  if (std::ssize(entries) >= kKeysMax) {
    throw BadInput(fmt::format("it is over the limit of {} keys", kKeysMax));
  }
  entries.push_back(std::move(entry));
}

Checkpoint OpenCheckpoint(const fs::path& path, const ReadOptions& options) {
  if (path.empty()) throw BadFile("''", "a checkpoint's path is empty");
  return Naming(path, [&] {
    try {
      Checkpoint checkpoint = ReadByContent(path, options);
      checkpoint.path = path;
      NumberRepeatedKeys(checkpoint);
      if (options.dequantize) DequantizeBitsAndBytes(checkpoint);
      return checkpoint;
    } catch (const std::bad_alloc&) {
      throw BadInput("its metadata does not fit in memory");
    }
  });
}

}  // namespace shardcheck
