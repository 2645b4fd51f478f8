#include "harness/checkpoint/formats/step_pointer.h"

#include <charconv>

#include "harness/checkpoint/formats/name_words.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

constexpr const char* kIterationFile = "latest_checkpointed_iteration.txt";

// Nothing for a file that is too long to be a name, as a checkpoint called `latest` is.
std::optional<std::string> ReadTag(const fs::path& path) {
  constexpr int64_t kTagBytesMax = 256;
  constexpr const char* kBlank = " \t\r\n";
  const FileRange range = OpenPart(path);
  if (range.size > kTagBytesMax) return std::nullopt;
  std::string tag = range.Read(0, range.size, "a name");
  if (tag.starts_with("\xEF\xBB\xBF")) tag.erase(0, 3);
  tag.erase(tag.find_last_not_of(kBlank) + 1);
  return tag.erase(0, tag.find_first_not_of(kBlank));
}

// The file holds a number, or "release".
std::string FolderOfIteration(const Listing& listing, const std::string& tag) {
  int64_t number = 0;
  const char* end = tag.data() + tag.size();
  if (tag.empty() || std::from_chars(tag.data(), end, number).ptr != end) return tag;
  std::string megatron = fmt::format("iter_{:07}", number);
  std::string verl = fmt::format("global_step_{}", number);
  return !listing.HasFolder(megatron) && listing.HasFolder(verl) ? verl : megatron;
}

}  // namespace

bool IsHubCache(const Listing& listing) {
  return listing.HasFolder("snapshots") &&
         (listing.HasFolder("blobs") || listing.HasFolder("refs") ||
          fs::absolute(listing.folder / "")
              .parent_path()
              .filename()
              .string()
              .starts_with("models--"));
}

std::optional<StepPointer> FindStepPointer(const Listing& listing) {
  Names files = {"latest", "latest_universal", kIterationFile};
  std::erase_if(files, [&](const std::string& name) { return !listing.Has(name); });
  std::error_code error;
  const bool in_cache = IsHubCache(listing) && fs::exists(listing.folder / "refs/main", error);
  if (in_cache) files = {"refs/main"};
  if (files.empty()) return std::nullopt;
  const fs::path path = listing.folder / files.front();
  std::optional<std::string> target = ReadTag(path);
  if (!target) return std::nullopt;
  if (files.front() == kIterationFile) target = FolderOfIteration(listing, *target);
  if (target->empty()) throw BadFile(path, "it names no step");
  if (in_cache) target = "snapshots/" + *target;
  const fs::path step = Naming(path, [&] { return PathInside(listing.folder, *target); });
  if (!fs::exists(step, error)) {
    throw BadFile(path, fmt::format("it names '{}', which is missing", *target));
  }
  return StepPointer{files.front(), *target};
}

}  // namespace shardcheck
