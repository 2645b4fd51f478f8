// The records are those of PKWARE's APPNOTE.TXT, sections 4.3 and 4.5.3.

#include "harness/checkpoint/formats/zip.h"

#include <algorithm>
#include <cstring>

#include "harness/checkpoint/formats/bounds.h"

namespace shardcheck {
namespace {

constexpr std::string_view kLocalMark = "PK\3\4";
constexpr std::string_view kCentralMark = "PK\1\2";
constexpr std::string_view kEndMark = "PK\5\6";
constexpr std::string_view kEnd64Mark = "PK\6\6";
constexpr std::string_view kLocatorMark = "PK\6\7";
constexpr size_t kLocalBytes = 30, kCentralBytes = 46, kEndBytes = 22, kEnd64Bytes = 56;
constexpr size_t kLocatorBytes = 20;
constexpr uint16_t kStored = 0, kDeflated = 8;
// A 32-bit field with this value is in the zip64 extra field.
constexpr int64_t kOverflowed = 0xFFFFFFFF;

[[noreturn]] void DamagedZip(std::string_view what) {
  throw BadInput(fmt::format("it is cut short or damaged: its zip {}", what));
}

uint64_t ZipField(std::string_view bytes, size_t offset, size_t width) {
  if (offset + width > bytes.size()) DamagedZip("directory ends inside a record");
  uint64_t value = 0;
  std::memcpy(&value, bytes.data() + offset, width);
  return value;
}

std::string ReadDirectory(const FileRange& range) {
  // The end record is last, but for a comment of up to 64 KiB that torch never writes.
  for (const int64_t reach : {128, 66'000}) {
    const int64_t count = std::min(range.size, reach);
    const std::string tail = range.Read(range.size - count, count, "the end record");
    if (tail.size() < kEndBytes) break;
    const size_t end = tail.rfind(kEndMark, tail.size() - kEndBytes);
    if (end == std::string::npos || end < kLocatorBytes) continue;
    uint64_t size = ZipField(tail, end + 12, 4);
    uint64_t offset = ZipField(tail, end + 16, 4);
    if (tail.compare(end - kLocatorBytes, 4, kLocatorMark) == 0) {
      const std::string end64 =
          range.Read(ZipField(tail, end - 12, 8), kEnd64Bytes, "the zip64 end record");
      if (!end64.starts_with(kEnd64Mark)) DamagedZip("end record is misplaced");
      size = ZipField(end64, 40, 8);
      offset = ZipField(end64, 48, 8);
    }
    if (size > kPickleBytesMax) DamagedZip("directory claims over 2 GiB");
    return range.Read(offset, size, "the zip directory");
  }
  DamagedZip("directory is missing");
}

// Replaces each field that overflowed with the next value of the zip64 extra field.
void ApplyZip64(std::string_view extra, std::initializer_list<uint64_t*> fields) {
  while (extra.size() >= 4 && ZipField(extra, 0, 2) != 1) {
    extra.remove_prefix(std::min<size_t>(extra.size(), 4 + ZipField(extra, 2, 2)));
  }
  size_t at = 4;
  for (uint64_t* field : fields) {
    if (*field != kOverflowed) continue;
    *field = ZipField(extra, at, 8);
    at += 8;
  }
}

// Appends little-endian fields, each a width and a value.
void PutFields(std::string& bytes, std::initializer_list<std::pair<int, int64_t>> fields) {
  for (const auto& [width, value] : fields) {
    for (int i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
  }
}

std::string Zip64Extra(const ZipEntry& entry, bool with_offset) {
  std::string values;
  if (entry.size >= kOverflowed) PutFields(values, {{8, entry.size}, {8, entry.size}});
  if (with_offset && entry.header_offset >= kOverflowed) {
    PutFields(values, {{8, entry.header_offset}});
  }
  std::string extra;
  if (!values.empty()) PutFields(extra, {{2, 1}, {2, std::ssize(values)}});
  return extra + values;
}

// From "version needed" to "extra field length", which both kinds of header have.
void PutCommonFields(std::string& bytes, const ZipEntry& entry, const std::string& extra) {
  constexpr int kFirstDate = 0x21;
  const int64_t size = std::min(entry.size, kOverflowed);
  PutFields(bytes, {{2, 45}, {2, 0}, {2, 0}, {2, 0}, {2, kFirstDate}, {4, entry.crc}});
  PutFields(bytes, {{4, size}, {4, size}, {2, std::ssize(entry.name)}, {2, std::ssize(extra)}});
}

}  // namespace

ZipReader::ZipReader(FileRange range) : range_(std::move(range)) {
  const std::string directory = ReadDirectory(range_);
  for (std::string_view rest = directory; !rest.empty();) {
    if (!rest.starts_with(kCentralMark)) DamagedZip("directory has a record of no known kind");
    const size_t name_size = ZipField(rest, 28, 2);
    const size_t extra_size = ZipField(rest, 30, 2);
    const size_t record_size = kCentralBytes + name_size + extra_size + ZipField(rest, 32, 2);
    if (record_size > rest.size()) DamagedZip("directory ends inside a record");
    uint64_t packed_size = ZipField(rest, 20, 4);
    uint64_t size = ZipField(rest, 24, 4);
    uint64_t offset = ZipField(rest, 42, 4);
    ApplyZip64(rest.substr(kCentralBytes + name_size, extra_size), {&size, &packed_size, &offset});
    const std::string_view name = rest.substr(kCentralBytes, name_size);
    if (name.ends_with("/data.pkl") && name.find('/') == name.rfind('/') && top_.empty()) {
      top_ = name.substr(0, name.find('/') + 1);
    }
    records_.push_back({std::string(name), offset, size, packed_size,
                        static_cast<uint16_t>(ZipField(rest, 10, 2)),
                        (ZipField(rest, 8, 2) & 1) != 0});
    rest.remove_prefix(record_size);
  }
  std::sort(records_.begin(), records_.end(),
            [](const Record& a, const Record& b) { return a.name < b.name; });
}

const ZipReader::Record* ZipReader::Lookup(const std::string& name) const {
  const auto record = std::partition_point(records_.begin(), records_.end(),
                                           [&](const Record& other) { return other.name < name; });
  if (record == records_.end() || record->name != name) return nullptr;
  if (record + 1 != records_.end() && record[1].name == name) {
    throw BadInput(fmt::format("its zip has two entries called '{}'", name));
  }
  return &*record;
}

FileRange ZipReader::PackedBytes(const Record& record) const {
  const std::string& name = record.name;
  if (record.encrypted) throw BadInput(fmt::format("its zip entry '{}' is encrypted", name));
  if (record.method == kStored && record.packed_size != record.size) {
    DamagedZip(fmt::format("entry '{}' has two sizes", name));
  }
  // Only the entry's own header has the padding before its data.
  const std::string header = range_.Read(record.header_offset, kLocalBytes, name);
  if (!header.starts_with(kLocalMark)) DamagedZip(fmt::format("entry '{}' has no header", name));
  const uint64_t skipped = kLocalBytes + ZipField(header, 26, 2) + ZipField(header, 28, 2);
  return range_.Part(record.header_offset + skipped, record.packed_size, name);
}

std::optional<FileRange> ZipReader::Find(std::string_view name) const {
  const Record* record = Lookup(top_ + std::string(name));
  if (record == nullptr) return std::nullopt;
  if (record->method != kStored) {
    throw BadInput(fmt::format("its zip entry '{}' is compressed, unlike torch.save's", name));
  }
  return PackedBytes(*record);
}

std::vector<std::string> ZipReader::Names() const {
  std::vector<std::string> names;
  for (const Record& record : records_) names.push_back(record.name);
  return names;
}

FileRange ZipReader::Unpack(const std::string& name, Decompressor& decompressor) const {
  const Record* record = Lookup(name);
  SHARDCHECK_ASSERT(record != nullptr);
  if (record->method == kStored) return PackedBytes(*record);
  if (record->method == kDeflated) return decompressor.Inflate(PackedBytes(*record), record->size);
  throw BadInput(fmt::format("it is compressed by method {}, and not deflated", record->method));
}

int64_t PlaceZipEntries(std::vector<ZipEntry>& entries) {
  int64_t offset = 0;
  for (ZipEntry& entry : entries) {
    entry.header_offset = offset;
    entry.data_offset = offset + std::ssize(ZipEntryHeader(entry));
    offset = entry.data_offset + entry.size;
  }
  return offset;
}

std::string ZipEntryHeader(const ZipEntry& entry) {
  constexpr size_t kAlignment = 64;
  std::string extra = Zip64Extra(entry, false) + "FB";
  const size_t end = entry.header_offset + kLocalBytes + entry.name.size() + extra.size() + 2;
  const std::string padding((kAlignment - end % kAlignment) % kAlignment, 'Z');
  PutFields(extra, {{2, std::ssize(padding)}});
  extra += padding;
  std::string header(kLocalMark);
  PutCommonFields(header, entry, extra);
  return header + entry.name + extra;
}

std::string ZipDirectory(const std::vector<ZipEntry>& entries, int64_t offset) {
  std::string bytes;
  for (const ZipEntry& entry : entries) {
    const std::string extra = Zip64Extra(entry, true);
    bytes += kCentralMark;
    PutFields(bytes, {{2, 45}});
    PutCommonFields(bytes, entry, extra);
    PutFields(bytes, {{2, 0}, {2, 0}, {2, 0}, {4, 0}});
    PutFields(bytes, {{4, std::min(entry.header_offset, kOverflowed)}});
    bytes += entry.name + extra;
  }
  const int64_t size = std::ssize(bytes);
  const int64_t count = std::ssize(entries);
  bytes += kEnd64Mark;
  PutFields(bytes, {{8, kEnd64Bytes - 12}, {2, 45}, {2, 45}, {4, 0}, {4, 0}});
  PutFields(bytes, {{8, count}, {8, count}, {8, size}, {8, offset}});
  bytes += kLocatorMark;
  PutFields(bytes, {{4, 0}, {8, offset + size}, {4, 1}});
  bytes += kEndMark;
  const int64_t short_count = std::min<int64_t>(count, 0xFFFF);
  PutFields(bytes, {{2, 0}, {2, 0}, {2, short_count}, {2, short_count}});
  PutFields(bytes, {{4, std::min(size, kOverflowed)}, {4, std::min(offset, kOverflowed)}, {2, 0}});
  return bytes;
}

}  // namespace shardcheck
