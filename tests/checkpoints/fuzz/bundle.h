#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/checkpoint/formats/zip.h"
#include "harness/core/base/files.h"

namespace shardcheck {

// A torch.save zip of `pickle`, with the storages "0" to "31", each of 1 KiB.
inline std::string ZipOfPickle(std::string_view pickle) {
  std::vector<ZipEntry> entries = {{"archive/data.pkl", std::ssize(pickle)}};
  for (int key = 0; key < 32; ++key) entries.push_back({fmt::format("archive/data/{}", key), 1024});
  const int64_t end = PlaceZipEntries(entries);
  std::string bytes;
  for (const ZipEntry& entry : entries) {
    bytes += ZipEntryHeader(entry);
    bytes += &entry == entries.data() ? std::string(pickle) : std::string(entry.size, '\1');
  }
  return bytes + ZipDirectory(entries, end);
}

// A fuzzer's input is a folder: each file is "\n#file PATH\n" and its bytes. A path that starts
// with '@' marks a bare pickle to put in a zip, so that mutations may change its length.
inline void Unbundle(std::string_view bundle, const fs::path& folder) {
  constexpr std::string_view kMark = "\n#file ";
  for (size_t at = bundle.find(kMark); at != std::string_view::npos;) {
    const size_t end = bundle.find(kMark, at + 1);
    std::string_view bytes = bundle.substr(0, end).substr(at + kMark.size());
    std::string name(bytes.substr(0, bytes.find('\n')));
    bytes.remove_prefix(std::min(bytes.size(), name.size() + 1));
    const bool is_pickle = name.starts_with('@');
    name.erase(0, is_pickle ? 1 : 0);
    WriteFile(PathInside(folder, name), is_pickle ? ZipOfPickle(bytes) : std::string(bytes));
    at = end;
  }
}

// Opens the bundle, and reads both ends of every tensor. Returns whether it was accepted. Anything
// but that or a refusal is a fault.
inline bool ReadBundle(std::string_view bundle) {
  const ScratchFolder folder;
  std::vector<Checkpoint> opened;
  try {
    Unbundle(bundle, folder.path());
    for (const bool dequantize : {false, true}) {
      opened.push_back(OpenCheckpoint(folder.path(), {dequantize}));
    }
  } catch (const BadInput&) {
    if (opened.empty()) return false;
  }
  // What was accepted must be readable, so here a refusal is a fault too.
  for (const Entry& entry : opened.back().entries) {
    if (entry.tensor() == nullptr) continue;
    for (const TensorSource& copy : entry.tensor()->copies) {
      const int64_t count = std::min({copy.size(), copy.BlockElements(), int64_t{256}});
      copy.Read(0, count);
      copy.Read(copy.size() - count, count);
    }
  }
  return true;
}

}  // namespace shardcheck
