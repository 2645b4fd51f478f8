#pragma once

#include <openssl/sha.h>

#include <array>
#include <cstdlib>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "harness/core/base/files.h"
#include "shardcheck/mismatch.h"
#include "shardcheck/state.h"

// Reads golden/reference for the tests of this folder.

namespace shardcheck {

struct GoldenCase {
  std::string name;
  nlohmann::json facts;
  StateDict tensors;

  const at::Tensor& Tensor(const std::string& key) const {
    if (!tensors.contains(key)) throw std::runtime_error(name + " has no tensor '" + key + "'");
    return tensors.at(key);
  }

  template <typename T>
  T Fact(const char* key) const {
    return facts.at(key).get<T>();
  }
};

// The entries under "`folder`/", without that prefix.
inline StateDict Under(const StateDict& state, const std::string& folder) {
  StateDict part;
  const std::string prefix = folder + "/";
  for (auto it = state.lower_bound(prefix); it != state.end() && it->first.starts_with(prefix);
       ++it) {
    part[it->first.substr(prefix.size())] = it->second;
  }
  return part;
}

inline std::string HexSha256(const std::string& bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest = {};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  std::string hex;
  for (const unsigned char byte : digest) {
    hex += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  }
  return hex;
}

// Throws std::runtime_error with the file at fault and the command that records it.
inline std::vector<GoldenCase> ReadGoldenCases(const fs::path& folder, const std::string& family) {
  fs::path file = folder / "manifest.json";
  try {
    const auto manifest = nlohmann::json::parse(ReadFile(file));
    if (manifest.at("format") != 1) throw std::runtime_error("its format is not 1");
    const nlohmann::json& entry = manifest.at("goldens").at(family);
    const nlohmann::json& listed = entry.at("cases");
    if (listed.empty()) throw std::runtime_error("it lists no cases");
    const auto hash = entry.at("sha256").get<std::string>();
    file = folder / entry.at("file").get<std::string>();
    if (HexSha256(ReadFile(file)) != hash) {
      throw std::runtime_error("its SHA-256 hash is not the manifest's");
    }
    const StateDict tensors = ReadSafetensors(file);
    std::vector<GoldenCase> cases;
    for (const nlohmann::json& facts : listed) {
      const auto name = facts.at("name").get<std::string>();
      cases.push_back({name, facts, Under(tensors, name)});
    }
    return cases;
  } catch (const std::exception& error) {
    throw std::runtime_error("the golden " + file.string() + " is missing or damaged (" +
                             error.what() + "). Record it with: ci/goldens record " + family);
  }
}

inline fs::path ReferenceGoldenFolder() {
  const char* chosen = std::getenv("SHARDCHECK_GOLDEN_DIR");
  const bool is_set = chosen != nullptr && *chosen != '\0';
  return fs::path(is_set ? chosen : SHARDCHECK_DEFAULT_GOLDEN_DIR) / "reference";
}

// Read once for each process. Ranks that are forks inherit what their test has read.
inline const std::vector<GoldenCase>& GoldenCases(const std::string& family) {
  static std::mutex mutex;
  static std::map<std::string, std::vector<GoldenCase>> families;
  const std::lock_guard lock(mutex);
  if (!families.contains(family)) {
    families.emplace(family, ReadGoldenCases(ReferenceGoldenFolder(), family));
  }
  return families.at(family);
}

// The cases whose fact `key` is `value`. There must be some, or a test would check nothing.
inline std::vector<const GoldenCase*> GoldenCasesWith(const std::string& family, const char* key,
                                                      const nlohmann::json& value) {
  std::vector<const GoldenCase*> cases;
  for (const GoldenCase& golden : GoldenCases(family)) {
    if (golden.facts.contains(key) && golden.facts[key] == value) cases.push_back(&golden);
  }
  if (cases.empty()) {
    throw std::runtime_error(std::string("no golden has ") + key + " " + value.dump() +
                             ". Record them with: ci/goldens record " + family);
  }
  return cases;
}

// What an implementation gets wrong, by the name of the case.
class Disagreements {
 public:
  template <typename Values>
  void Compare(const GoldenCase& golden, const Values& expected, const Values& actual,
               const Closeness& closeness = {}) {
    if (const auto mismatch = FindMismatch(expected, actual, closeness)) {
      found_.push_back(golden.name + " " + *mismatch);
    }
  }

  const std::vector<std::string>& found() const { return found_; }

 private:
  std::vector<std::string> found_;
};

}  // namespace shardcheck
