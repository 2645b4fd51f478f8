#include "harness/report/artifacts.h"

#include "harness/core/base/text.h"
#include "harness/report/repro/repro.h"

namespace shardcheck {

void SaveFailure(const fs::path& out, SavedCase context, Failure& failure) {
  constexpr size_t kNameBytesMax = 120;
  const Finding& finding = failure.finding();
  context.test_case = failure.smallest;
  context.golden = failure.golden ? failure.golden->file : "";
  context.kind = Name(finding.kind());
  context.step = finding.step;
  context.error_type = finding.error_type;
  context.flaky = failure.flaky;

  const std::string name =
      fmt::format("{}-{}{}", FileName(Abridged(context.subject, kNameBytesMax)),
                  failure.smallest.property, failure.known ? "-known" : "");
  fs::path folder = out / name;
  const std::string text = EncodeSavedCase(context, fs::absolute(folder));
  std::error_code ignored;
  fs::create_directories(out, ignored);
  // Making the folder claims it, also against another run that shares `out`.
  for (int copy = 2; !fs::create_directory(folder, ignored) && fs::exists(folder, ignored) &&
                     ReadTail(folder / "case.json", text.size() + 1) != text;
       ++copy) {
    folder = out / fmt::format("{}-{}", name, copy);
  }
  const fs::path here = fs::absolute(folder);
  const fs::path repro = WriteRepro(
      {.subject = context.subject,
       .subject_file = context.subject_file,
       .subject_places = PlacesOf(context.subject_file, here),
       .golden_places = context.golden.empty() ? Names() : PlacesOf(context.golden, here),
       .ranks = context.ranks,
       .device = context.device,
       .story = fmt::format("{}, {}: {}\n{}", context.subject, failure.smallest.property,
                            Headline(failure.code()), MessageOf(failure))},
      failure, folder);
  const std::vector<RankRecord>& ranks = failure.attempt.sharded().ranks;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (context.ranks == "fake" && ranks[rank].steps_begun == 0) continue;
    WriteFile(folder / fmt::format("rank-{}.log", rank), ranks[rank].log);
  }
  if (failure.attempt.left != nullptr) {
    RemoveFolder(folder / kLeftFolder);
    CopyFolder(failure.attempt.left->path(), folder / kLeftFolder);
  }
  WriteFile(folder / "case.json", text);
  failure.case_file = folder / "case.json";
  failure.repro_file = repro;
}

}  // namespace shardcheck
