#include "harness/report/results.h"

#include <algorithm>
#include <array>

#include "harness/core/base/text.h"
#include "harness/judge/wording.h"
#include "harness/report/heat.h"
#include "harness/report/report_json.h"

namespace shardcheck {
namespace {

Json EncodeOrdeal(const Ordeal& ordeal) {
  Json encoded = {
      {"resumed_at", ordeal.resumes}, {"state", Json::array()}, {"confirmed", ordeal.confirmed}};
  for (const Changed& change : ordeal.state) encoded["state"].push_back(change.key);
  if (ordeal.step > 0) encoded["first_step"] = ordeal.step;
  if (ordeal.interruption) encoded.update(EncodeInterruption(*ordeal.interruption, ordeal.left));
  return encoded;
}

Json EncodeFailure(const PropertyResult& result, const Failure& failure) {
  constexpr std::array kBlames = {"unknown", "subject", "pytorch"};
  const Finding& finding = failure.finding();
  Json encoded = {{"subject", result.subject},
                  {"file", result.file.string()},
                  {"property", failure.smallest.property},
                  {"kind", Name(failure.kind())},
                  {"code", Name(failure.code())},
                  {"step", finding.step},
                  {"keys", finding.keys},
                  {"ranks", finding.ranks},
                  {"message", MessageOf(failure)},
                  {"case", EncodeCase(failure.smallest)},
                  {"summary", DescribeCase(failure.smallest)},
                  {"drawn_case", EncodeCase(failure.drawn)},
                  {"minimal", failure.minimal},
                  {"hits", failure.hits},
                  {"fault", kBlames.at(static_cast<size_t>(failure.blame))},
                  {"passes_with", failure.passes_with},
                  {"replay", failure.case_file.string()},
                  {"repro", failure.repro_file.string()}};
  if (failure.found_after_seconds) {
    encoded["case"]["features"] = failure.features;
    encoded.update({{"found_after", *failure.found_after_seconds},
                    {"also_with", failure.also_with},
                    {"other_symptoms", Json::array()}});
    for (const Failure& other : failure.other_symptoms)
      encoded["other_symptoms"].push_back(EncodeFailure(result, other));
  }
  if (finding.ordeal) encoded.update(EncodeOrdeal(*finding.ordeal));
  if (!failure.cause.empty()) encoded["cause"] = failure.cause;
  if (!failure.on_cpu.empty()) encoded["on_cpu"] = failure.on_cpu;
  if (const std::optional<Json> heat = EncodeHeat(failure)) encoded["heat"] = *heat;
  if (failure.attempt.map) encoded["map"] = EncodeMapView(*failure.attempt.map, finding.keys);
  if (failure.golden) encoded["golden"] = failure.golden->file.string();
  if (const std::optional<KnownBug>& bug = failure.known) {
    encoded.update({{"id", bug->id}, {"title", bug->title}, {"link", bug->link}});
  }
  return encoded;
}

Json EncodeSetbacks(const std::vector<Setback>& setbacks) {
  Json encoded = Json::array();
  for (const Setback& setback : setbacks) {
    encoded.push_back({{"case", EncodeCase(setback.test_case)}, {"message", setback.reason}});
    if (setback.misdeclared) encoded.back()["misdeclared"] = true;
  }
  return encoded;
}

Json EncodePeaks(const PropertyResult& result) {
  Json encoded = Json::array();
  for (const auto& [key, peak] : result.peaks) {
    Json ranks = Json::array();
    for (const RankMemory& rank : peak.memory.ranks) {
      ranks.push_back({{"rank", ranks.size()},
                       {"peak_bytes", rank.peak},
                       {"shard_bytes", rank.shards},
                       {"largest_bytes", rank.largest},
                       {"budget_bytes", rank.budget ? Json(*rank.budget) : Json()}});
    }
    encoded.push_back({{"step", peak.memory.step},
                       {"world", ranks.size()},
                       {"case", EncodeCase(peak.test_case)},
                       {"ranks", ranks}});
  }
  return encoded;
}

Json EncodeCheck(const PropertyResult& result, const Json& environment) {
  Json encoded = {{"subject", result.subject},
                  {"file", result.file.string()},
                  {"property", result.property},
                  {"torch", environment.value("torch", "")},
                  {"ranks", environment.value("ranks", "")},
                  {"device", environment.value("device", "")},
                  {"seconds", result.seconds},
                  {"cases", EncodeTally(result.tally)},
                  {"not_run", result.not_run},
                  {"broken", EncodeSetbacks(result.broken)},
                  {"inconclusive", EncodeSetbacks(result.inconclusive)},
                  {"memory", EncodePeaks(result)},
                  {"tolerance_used", result.tolerance_used},
                  {"notes", result.notes}};
  if (result.interruptions > 0) encoded["interruptions"] = result.interruptions;
  return encoded;
}

void AddGaps(const std::vector<PropertyResult>& results, Names& gaps) {
  // An obstacle already explains why a subject did not run.
  const bool was_stopped = !gaps.empty();
  const auto add = [&](const std::string& gap) {
    if (!Contains(gaps, gap)) gaps.push_back(gap);
  };
  for (const PropertyResult& result : results) {
    const auto ran_the_subject = [&](const PropertyResult& other) {
      return other.subject == result.subject && other.file == result.file &&
             (other.tally.compared > 0 || !other.inconclusive.empty() || !other.broken.empty());
    };
    if (!result.inconclusive.empty()) {
      add(fmt::format("{} of {} is inconclusive", result.property, result.subject));
    } else if (!was_stopped && std::ranges::none_of(results, ran_the_subject)) {
      add(fmt::format("no case of {} could be run", result.subject));
    } else if (!was_stopped && result.asked && result.tally.compared == 0 &&
               result.broken.empty()) {
      add(fmt::format("{} of {} was asked for and compared no case", result.property,
                      result.subject));
    }
  }
}

}  // namespace

Json EncodeInterruption(const Interruption& interruption, const std::vector<FolderEntry>& left) {
  const FileOperation& operation = interruption.operation;
  Json encoded = {{"interruption",
                   {{"by", MisfortuneNames().at(static_cast<size_t>(interruption.misfortune))},
                    {"operation", Name(operation.kind)},
                    {"path", operation.path},
                    {"rank", operation.rank},
                    {"bytes", operation.bytes},
                    {"written", interruption.written}}},
                  {"folder", Json::array()}};
  for (const FolderEntry& entry : left)
    encoded["folder"].push_back({{"path", entry.path}, {"bytes", entry.bytes}});
  return encoded;
}

void AddResults(const std::vector<PropertyResult>& results, RunReport& report) {
  using enum ReportedFinding::Status;
  for (const PropertyResult& result : results) {
    const Json entry = EncodeCheck(result, report.environment);
    report.checks.emplace_back(DecodeCheck(entry)).stored = entry;
    report.cases.Add(result.tally);
  }
  for (const auto status : {kFound, kKnown}) {
    for (const PropertyResult& result : results) {
      for (const Failure& failure : status == kFound ? result.failures : result.known) {
        const Json entry = EncodeFailure(result, failure);
        report.findings.emplace_back(DecodeFinding(entry, status)).stored = entry;
      }
    }
  }
  AddGaps(results, report.gaps);
}

std::string DescribeCase(const Case& test_case) {
  Names words = {fmt::format("world={}", test_case.world), DescribeBuilds(test_case)};
  // A test under on_ranks has no property.
  if (!test_case.property.empty() && FindProperty(test_case.property).check_trainer != nullptr) {
    words.pop_back();
    for (const auto& [name, value] : test_case.model.params.items())
      words.push_back(name + "=" + DescribeValue(value));
  }
  if (test_case.meta) words.emplace_back("init=meta");
  if (!test_case.stacks.empty()) words.push_back(DescribeStacks(test_case.stacks));
  if (test_case.route != kOwn) {
    words.push_back((FindProperty(test_case.property).loads ? "load=" : "save=") + test_case.route);
  }
  if (!test_case.strict && test_case.route != kOwn) words.emplace_back("strict=False");
  for (const auto& [name, value] : NamedOptions(test_case)) words.push_back(name + "=" + value);
  constexpr size_t kEarlierShownMax = 2;
  for (size_t i = 0; i < std::min(test_case.after.size(), kEarlierShownMax); ++i) {
    const Case& earlier = test_case.after[i];
    words.push_back(fmt::format("after ({}: {})", earlier.property, DescribeCase(earlier)));
  }
  if (test_case.after.size() > kEarlierShownMax)
    words.push_back(fmt::format("and {} more", test_case.after.size() - kEarlierShownMax));
  return Join(words, " ");
}

std::string MessageOf(const Failure& failure) {
  const std::string message = Explain(failure.finding()).message;
  if (failure.flaky) return "the same case passes in some fresh worlds, and in others: " + message;
  return failure.cause.empty() ? message : message + "\ncause: " + failure.cause;
}

}  // namespace shardcheck
