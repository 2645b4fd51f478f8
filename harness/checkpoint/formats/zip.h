#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/checkpoint/formats/decompressor.h"

namespace shardcheck {

// Finds the entries of a zip or zip64 archive as ranges of its file, so that they are read in
// place. As in torch, checksums are not verified.
class ZipReader {
 public:
  // Throws BadInput.
  explicit ZipReader(FileRange range);

  // Looks in the one top folder that torch.save writes. Nothing if there is no such entry. Throws
  // BadInput if it is compressed or damaged.
  std::optional<FileRange> Find(std::string_view name) const;
  bool Has(std::string_view name) const { return Lookup(top_ + std::string(name)) != nullptr; }

  // The whole names of all entries, sorted.
  std::vector<std::string> Names() const;
  // The bytes under one of those, whether they are stored or deflated. Throws BadInput.
  FileRange Unpack(const std::string& name, Decompressor& decompressor) const;

 private:
  struct Record {
    std::string name;
    uint64_t header_offset;
    uint64_t size;
    uint64_t packed_size;
    uint16_t method;
    bool encrypted;
  };

  const Record* Lookup(const std::string& name) const;
  FileRange PackedBytes(const Record& record) const;

  FileRange range_;
  // With its slash.
  std::string top_;
  // By name.
  std::vector<Record> records_;
};

// An uncompressed entry of an archive that is being written.
struct ZipEntry {
  std::string name;
  int64_t size = 0;
  uint32_t crc = 0;
  // Set by PlaceZipEntries. Data is aligned to 64 bytes, as torch aligns it.
  int64_t header_offset = 0;
  int64_t data_offset = 0;
};

// Lays the entries out in order, and returns the offset of the directory that follows them.
int64_t PlaceZipEntries(std::vector<ZipEntry>& entries);
// The bytes from the entry's header offset to its data.
std::string ZipEntryHeader(const ZipEntry& entry);
// The bytes from `offset` to the archive's end.
std::string ZipDirectory(const std::vector<ZipEntry>& entries, int64_t offset);

}  // namespace shardcheck
