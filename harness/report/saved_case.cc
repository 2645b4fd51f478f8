#include "harness/report/saved_case.h"

#include "harness/judge/verdict.h"
#include "properties/property.h"

namespace shardcheck {
namespace {

// Format 2 adds the options, and 3 the earlier cases. A case is written in the first that holds it,
// so that the most releases read it.
constexpr int kCaseFormat = 3;
constexpr const char* kCaseKind = "saved case";

fs::path Locate(const Json& places, const fs::path& folder) {
  const Names paths = places.get<Names>();
  if (paths.empty()) throw BadInput("it names no file");
  for (const std::string& path : paths) {
    std::error_code ignored;
    if (fs::exists(folder / path, ignored)) return fs::proximate(folder / path);
  }
  return paths.back();
}

void RequireNames(const Case& test_case, const std::string& ranks) {
  const Property& property = FindProperty(test_case.property);
  if (test_case.route != kOwn)
    RequireKnown("route", test_case.route, property.loads ? LoadRoutes() : SaveRoutes());
  if (ranks != "fake" && test_case.world > kWorldMax) {
    throw BadInput(fmt::format("its world is {}, not a whole number from 1 to {}", test_case.world,
                               kWorldMax));
  }
  for (const auto& [name, value] : test_case.options) RequireOption(name, value);
  for (const Case& earlier : test_case.after) RequireNames(earlier, ranks);
}

}  // namespace

std::vector<std::string> PlacesOf(const fs::path& target, const fs::path& folder) {
  return {fs::proximate(target, folder).string(), fs::absolute(target).lexically_normal().string()};
}

std::string EncodeSavedCase(const SavedCase& saved, const fs::path& folder) {
  Json document = {
      {"format", !saved.test_case.after.empty()    ? kCaseFormat
                 : saved.test_case.options.empty() ? 1
                                                   : 2},
      {"subject", {{"name", saved.subject}, {"file", PlacesOf(saved.subject_file, folder)}}},
      {"case", EncodeCase(saved.test_case)},
      {"ranks", saved.ranks},
      {"device", saved.device},
      {"hash_seeds", HashSeeds(saved.test_case.world)},
      {"tolerances", EncodeTolerances(saved.tolerances)},
      {"failure",
       {{"kind", saved.kind},
        {"step", saved.step},
        {"error", saved.error_type},
        {"flaky", saved.flaky}}}};
  if (!saved.golden.empty()) document["golden"] = PlacesOf(saved.golden, folder);
  return Dump(document, 1) + "\n";
}

SavedCase ReadSavedCase(const fs::path& path) {
  const Json document = ReadVersionedJson(path, kCaseKind, kCaseFormat);
  return Decoding(path, kCaseKind, [&] {
    SavedCase saved;
    saved.subject = document.at("subject").at("name");
    saved.subject_file = Locate(document.at("subject").at("file"), path.parent_path());
    saved.test_case = DecodeCase(document.at("case"));
    saved.ranks = document.at("ranks");
    RequireKnown("kind of ranks", saved.ranks, KindsOfRanks());
    RequireNames(saved.test_case, saved.ranks);
    saved.device = document.at("device");
    RequireKnown("device", saved.device, {"cpu", "cuda"});
    saved.tolerances = DecodeTolerances(document.at("tolerances"));
    if (document.contains("golden")) saved.golden = Locate(document["golden"], path.parent_path());
    const Json& failure = document.at("failure");
    saved.kind = failure.at("kind");
    RequireKnown("kind", saved.kind, KindNames());
    saved.step = failure.at("step");
    saved.error_type = failure.at("error");
    saved.flaky = failure.at("flaky");
    return saved;
  });
}

}  // namespace shardcheck
