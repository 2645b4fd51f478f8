#include "harness/checkpoint/formats/checkpoint.h"

#include <algorithm>
#include <unordered_map>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/dcp.h"
#include "harness/checkpoint/formats/file_series.h"
#include "harness/checkpoint/formats/folder.h"
#include "harness/checkpoint/formats/four_bit.h"
#include "harness/checkpoint/formats/listing.h"
#include "harness/checkpoint/formats/name_words.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/checkpoint/formats/whole_files.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

bool HasSiblingRank(const fs::path& path) {
  std::error_code error;
  const fs::path folder =
      fs::absolute(fs::is_directory(path, error) ? path / "" : path).parent_path();
  const std::string name = path.filename();
  const auto has_other = [](const Names& names, const std::string& own) {
    return std::any_of(names.begin(), names.end(), [&](const std::string& other) {
      return other != own && WithoutNumbers(other) == WithoutNumbers(own);
    });
  };
  if (name.starts_with("consolidated.")) return has_other(List(folder).files, name);
  return folder.filename().string().starts_with("mp_rank_") &&
         has_other(List(folder.parent_path()).folders, folder.filename());
}

Checkpoint ReadByContent(const fs::path& path, const ReadOptions& options) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_directory(status)) return ReadFolder(path, options);
  if (!fs::exists(status)) {
    if (std::optional<Checkpoint> series = ReadByPattern(path, options)) return *std::move(series);
  }
  const Container container = Sniff(OpenPart(path));
  if (path.filename() == ".metadata") return ReadDcp({path}, options);
  if (path.extension() == ".distcp") {
    throw BadInput("it is one file of a Distributed Checkpoint; give its folder");
  }
  if (const std::string name = path.filename();
      name.starts_with("zero_pp_rank_") && name.ends_with("_model_states.pt")) {
    throw BadInput("it is one rank's file of ZeRO stage 3, and holds no weights; give its folder");
  }
  if (container == Container::kJson) return ReadIndexed(path, options);
  const FileSeries series = GroupIntoSeries(path.parent_path(), {path.filename().string()}).front();
  // llama.cpp takes a split model by the name of its first file.
  if (container == Container::kGguf && series.total.value_or(1) > 1) {
    if (auto whole = ReadByPattern(series.folder / series.Pattern(), options))
      return *std::move(whole);
  }
  Checkpoint checkpoint = ReadWholeFile(path, options);
  if (series.total.value_or(1) > 1 || series.numbering == FileSeries::Numbering::kOpenParts) {
    checkpoint.notes.push_back(
        fmt::format("by its name it is one of {} parts; give its folder to read them all",
                    series.total ? std::to_string(*series.total) : "some"));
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

StoredTensor ContiguousTensor(const ElementType& type, const Shape& shape,
                              std::shared_ptr<const ByteSource> bytes, int64_t offset) {
  const Shape stored = StoredShape(type, shape);
  return {.type = &type,
          .copies = {{type.dtype, stored, {{std::move(bytes), offset, RowMajor(stored)}}}},
          .unpacked_shape = type.is_packed() ? shape : Shape()};
}

std::string Dotted(std::string_view prefix, std::string_view key) {
  return fmt::format("{}{}{}", prefix, prefix.empty() || key.empty() ? "" : ".", key);
}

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

void Checkpoint::Adopt(Checkpoint other, const std::string& prefix, bool is_rank) {
  for (; !other.entries.empty(); other.entries.pop_front()) {
    other.entries.front().key = Dotted(prefix, other.entries.front().key);
    Add(std::move(other.entries.front()));
  }
  tensors_only = other.tensors_only && (tensors_only || files.empty());
  files.insert(files.end(), other.files.begin(), other.files.end());
  for (const std::string& note : other.notes) {
    notes.push_back(prefix.empty() ? note : fmt::format("{}: {}", prefix, note));
  }
  for (const auto& [name, file] : other.foreign_files)
    foreign_files[fs::path(prefix) / name] = file;
  if (!prefix.empty()) parts.push_back({prefix, is_rank, other.home});
  for (Part& part : other.parts) {
    part.prefix = Dotted(prefix, part.prefix);
    parts.push_back(std::move(part));
  }
}

const Part* Checkpoint::PartOf(std::string_view key) const {
  // The innermost comes last.
  const auto part = std::find_if(parts.rbegin(), parts.rend(), [&](const Part& candidate) {
    const size_t size = candidate.prefix.size();
    return key.starts_with(candidate.prefix) && (key.size() == size || key[size] == '.');
  });
  return part == parts.rend() ? nullptr : &*part;
}

Checkpoint OpenCheckpoint(const fs::path& path, const ReadOptions& options) {
  if (path.empty()) throw BadFile("''", "a checkpoint's path is empty");
  return Naming(path, [&] {
    Checkpoint checkpoint = ReadByContent(path, options);
    checkpoint.path = path;
    if (HasSiblingRank(path)) {
      checkpoint.notes.emplace_back(
          "it is one of several ranks' saves, so its tensors may be only that rank's shards");
    }
    if (!checkpoint.home && checkpoint.parts.empty()) {
      checkpoint.home = checkpoint.files.front().parent_path();
    }
    NumberRepeatedKeys(checkpoint);
    if (options.dequantize) DequantizeBitsAndBytes(checkpoint);
    return checkpoint;
  });
}

}  // namespace shardcheck
