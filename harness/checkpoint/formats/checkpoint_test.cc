#include "harness/checkpoint/formats/checkpoint.h"

#include <fstream>

#include "tests/checkpoints/fuzz/bundle.h"
#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

Checkpoint OpenBytes(const std::string& bytes) {
  const ScratchFolder folder;
  WriteFile(folder.path() / "hand.pt", bytes);
  return OpenCheckpoint(folder.path() / "hand.pt", {});
}

Checkpoint OpenPickle(const std::string& opcodes) { return OpenBytes(ZipOfPickle(opcodes + ".")); }

// A float tensor on storage "0", from numbers in protocol 1's decimal form.
std::string PickledTensor(const char* count, const char* offset, const char* size,
                          const char* stride) {
  return fmt::format(
      "ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nFloatStorage\nU\0010U\3cpuL{}\ntQ"
      "L{}\n(L{}\nt(L{}\nttR",
      count, offset, size, stride);
}

std::string Repeated(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

TEST(TorchFile, ReadsAViewThatEndsWithItsStorage) {
  const Checkpoint checkpoint = OpenPickle(PickledTensor("256", "1", "128", "2"));
  EXPECT_EQ(checkpoint.entries.at(0).tensor()->values().ReadAll().size(), 128);
}

TEST(TorchFile, RefusesSizesThatOverflowOrLeaveTheStorage) {
  constexpr const char* kHuge = "9223372036854775807";
  EXPECT_REFUSED("a storage of 256", OpenPickle(PickledTensor("256", "2", "128", "2")));
  EXPECT_REFUSED("overflow", OpenPickle(PickledTensor("256", "0", "3", kHuge)));
  EXPECT_REFUSED("overflow", OpenPickle(PickledTensor("256", kHuge, "3", "1")));
  EXPECT_REFUSED("overflow", OpenPickle(PickledTensor("256", "9", "3", "-1")));
  EXPECT_REFUSED("overflow", OpenPickle(PickledTensor("256", "0", kHuge, "0")));
  EXPECT_REFUSED("overflow", OpenPickle(PickledTensor(kHuge, "0", "1", "1")));
  EXPECT_REFUSED("needs 1028 bytes", OpenPickle(PickledTensor("257", "0", "1", "1")));
}

TEST(Pickle, RefusesWhatIsMalformed) {
  for (const char* opcodes : {"", "t", "h\1", "NNa", "}(Nu", "NNR", "Nr\xFF\xFF\xFF\x7F", "N(0"}) {
    EXPECT_REFUSED("malformed", OpenPickle(opcodes)) << opcodes;
  }
  EXPECT_REFUSED("opcode 0x82", OpenPickle("\x82"));
  EXPECT_REFUSED("no end", OpenPickle("X\xFF\xFF\xFF\x7F"));
}

TEST(Pickle, RefusesDeepNestingAndEndlessSharing) {
  EXPECT_REFUSED("128 deep", OpenPickle("N" + Repeated("\x85", 100'000)));
  const std::string doubled = Repeated("2\x86", 60);
  EXPECT_REFUSED("far more keys", OpenPickle("}" + doubled));
  EXPECT_TRUE(std::holds_alternative<Unreadable>(OpenPickle("N" + doubled).entries.at(0).content));
}

TEST(Pickle, RefusesAKeyOverTheLimit) {
  EXPECT_REFUSED("limit of 4096",
                 OpenPickle(std::string("}X\0\x20\0\0", 6) + std::string(8192, 'k') + "Ns"));
}

TEST(Zip, RefusesAnEntryThatIsCompressedOrMisplaced) {
  const std::string zip = ZipOfPickle("N.");
  const auto with = [&](size_t field, char value) {
    std::string bytes = zip;
    bytes[bytes.find("PK\1\2") + field] = value;
    return bytes;
  };
  EXPECT_REFUSED("compressed", OpenBytes(with(10, 8)));
  EXPECT_REFUSED("no header", OpenBytes(with(42, 1)));
  EXPECT_REFUSED("without a data.pkl", OpenBytes(with(55, 'x')));
}

TEST(Zip, FindsEntriesPastFourGibibytes) {
  std::vector<ZipEntry> entries = {{"a/large", int64_t{5} << 30}, {"a/late", 3}};
  const int64_t end = PlaceZipEntries(entries);
  const ScratchFolder folder;
  {
    // All but these bytes is a hole, which takes no space.
    std::ofstream file(folder.path() / "zip");
    for (const ZipEntry& entry : entries) file.seekp(entry.header_offset) << ZipEntryHeader(entry);
    file << "end" << ZipDirectory(entries, end);
  }
  const ZipReader zip(OpenRange(folder.path() / "zip"));
  EXPECT_EQ(zip.Find("a/large").value().size, entries[0].size);
  EXPECT_EQ(zip.Find("a/late").value().Read(0, 3, ""), "end");
}

}  // namespace
}  // namespace shardcheck
