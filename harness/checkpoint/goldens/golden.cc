#include "harness/checkpoint/goldens/golden.h"

#include <openssl/sha.h>

#include <array>
#include <set>

#include "harness/checkpoint/formats/safetensors.h"
#include "harness/core/base/text.h"
#include "harness/protocol/subject.h"
#include "harness/trace/rules.h"

namespace shardcheck {
namespace {

constexpr int kGoldenFormat = 1;
constexpr const char* kManifestKind = "golden manifest";
constexpr std::string_view kSourcePrefix = "source/";
constexpr std::string_view kExpectedPrefix = "expected/";

std::string Sha256(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest = {};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

// The fields of a case that a golden does not depend on.
Json UnrecordedFields() {
  return {{"world", 1},    {"init", "eager"}, {"shard", kOwn}, {"stacks", Json::array()},
          {"route", kOwn}, {"strict", true}};
}

Json WriteGoldenFile(const fs::path& folder, const Golden& golden, const Json& origin) {
  State stored;
  Json ties = Json::object();
  for (const NamedTensor& entry : golden.source) {
    stored.push_back({std::string(kSourcePrefix) + entry.key, entry.tensor, ""});
    if (!entry.same_as.empty()) ties[entry.key] = entry.same_as;
  }
  for (const NamedTensor& entry : golden.expected) {
    stored.push_back({std::string(kExpectedPrefix) + entry.key, entry.tensor, ""});
  }
  const std::string bytes = EncodeSafetensors(stored);
  const std::string hash = Sha256(bytes);
  // Named by content, so that writing it never changes a file that the old manifest lists.
  const std::string name =
      fmt::format("{}-{}.safetensors", golden.test_case.property, hash.substr(0, 12));
  WriteFile(folder / name, bytes);
  Json test_case = EncodeCase(golden.test_case);
  const Json unrecorded = UnrecordedFields();
  for (const auto& field : unrecorded.items()) test_case.erase(field.key());
  Json entry = {{"file", name},      {"sha256", hash},
                {"case", test_case}, {"origin", origin},
                {"ties", ties},      {"tolerances", EncodeTolerances(golden.tolerances)}};
  for (const TraceMap& map : golden.maps) {
    // The rules are for whoever reads a change to the manifest.
    entry["maps"].push_back({{"rules", DescribeRules(map)}, {"map", Dump(EncodeMap(map))}});
  }
  return entry;
}

std::string ListedName(const Json& entry) {
  std::string name = entry.at("file");
  if (!name.ends_with(".safetensors") || fs::path(name).filename() != name) {
    throw BadInput(fmt::format("'{}' is not a safetensors file in its folder", name));
  }
  return name;
}

Golden DecodeEntry(const fs::path& folder, const Json& entry) {
  Golden golden;
  Json test_case = entry.at("case");
  test_case.update(UnrecordedFields());
  golden.test_case = DecodeCase(test_case);
  golden.tolerances = DecodeTolerances(entry.at("tolerances"));
  for (const Json& recorded : entry.value("maps", Json::array()))
    golden.maps.push_back(DecodeMap(ParseJson(recorded.at("map").get<std::string>())));
  golden.file = folder / ListedName(entry);
  const Json& origin = entry.at("origin");
  golden.origin = fmt::format("torch {} on {} ({})", origin.at("torch").get<std::string>(),
                              origin.at("device").get<std::string>(),
                              origin.at("cpu_capability").get<std::string>());
  return golden;
}

void ReadGoldenFile(const std::string& hash, const std::map<std::string, std::string>& ties,
                    Golden& golden) {
  const std::string bytes = ReadFile(golden.file);
  Decoding(golden.file, "golden", [&] {
    if (bytes.starts_with("version https://git-lfs"))
      throw BadInput("it is a Git LFS pointer; run git lfs pull");
    if (Sha256(bytes) != hash) {
      throw BadInput("it is damaged or was changed: its SHA-256 hash is not the manifest's");
    }
    std::set<std::string> earlier;
    for (NamedTensor& entry : DecodeSafetensors(bytes)) {
      const bool is_source = entry.key.starts_with(kSourcePrefix);
      entry.key.erase(0, entry.key.find('/') + 1);
      if (is_source && ties.contains(entry.key) && earlier.contains(ties.at(entry.key))) {
        entry.same_as = ties.at(entry.key);
      }
      if (is_source) earlier.insert(entry.key);
      (is_source ? golden.source : golden.expected).push_back(std::move(entry));
    }
  });
}

// The entries of a manifest that is about to be replaced. A damaged one has none to keep. One
// from a later release has entries that this one cannot keep, and is refused.
Json OldEntries(const fs::path& manifest) {
  if (fs::is_regular_file(manifest)) {
    const Json raw = Json::parse(ReadFile(manifest), nullptr, false);
    if (raw.is_object() && raw.contains("format") && raw["format"].is_number_integer() &&
        raw["format"] > kGoldenFormat) {
      ReadVersionedJson(manifest, kManifestKind, kGoldenFormat);
    }
  }
  try {
    const Json document = ReadVersionedJson(manifest, kManifestKind, kGoldenFormat);
    return Decoding(manifest, kManifestKind, [&] {
      for (const Json& entry : document.at("goldens")) DecodeEntry({}, entry);
      return document.at("goldens");
    });
  } catch (const BadInput&) {
    return Json::array();
  }
}

}  // namespace

fs::path ManifestPath(const fs::path& dir, const std::string& subject) {
  return dir / FileName(subject) / "manifest.json";
}

void WriteGoldens(const fs::path& manifest, const std::string& subject, const Json& origin,
                  const std::vector<Golden>& goldens) {
  const fs::path folder = manifest.parent_path();
  const Json old_entries = OldEntries(manifest);
  std::set<std::string> replaced;
  for (const Golden& golden : goldens) replaced.insert(golden.test_case.property);
  Json entries = Json::array();
  for (const Json& entry : old_entries) {
    if (!replaced.contains(entry.at("case").at("property"))) entries.push_back(entry);
  }
  for (const Golden& golden : goldens) entries.push_back(WriteGoldenFile(folder, golden, origin));
  WriteFile(
      manifest,
      Dump({{"format", kGoldenFormat}, {"subject", subject}, {"goldens", entries}}, 1) + "\n");

  std::set<std::string> listed;
  for (const Json& entry : entries) listed.insert(ListedName(entry));
  for (const Json& entry : old_entries) {
    std::error_code ignored;
    if (!listed.contains(ListedName(entry))) fs::remove(folder / ListedName(entry), ignored);
  }
}

std::vector<Golden> ReadGoldens(const fs::path& manifest) {
  const Json document = ReadVersionedJson(manifest, kManifestKind, kGoldenFormat);
  std::vector<Golden> goldens;
  std::vector<std::pair<std::string, std::map<std::string, std::string>>> hashes_and_ties;
  Decoding(manifest, kManifestKind, [&] {
    for (const Json& entry : document.at("goldens")) {
      goldens.push_back(DecodeEntry(manifest.parent_path(), entry));
      hashes_and_ties.emplace_back(entry.at("sha256").get<std::string>(),
                                   entry.at("ties").get<std::map<std::string, std::string>>());
    }
    if (goldens.empty()) throw BadInput("it lists no golden");
  });
  for (size_t i = 0; i < goldens.size(); ++i) {
    ReadGoldenFile(hashes_and_ties[i].first, hashes_and_ties[i].second, goldens[i]);
  }
  return goldens;
}

}  // namespace shardcheck
