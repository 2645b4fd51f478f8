#include "harness/core/base/text.h"
#include "harness/judge/wording.h"

namespace shardcheck {
namespace {

// One to a line, each followed by `suffix`.
std::string FirstFew(Names texts, size_t count_max, std::string_view suffix = "") {
  const size_t more = texts.size() - std::min(texts.size(), count_max);
  texts.resize(texts.size() - more);
  for (std::string& text : texts) text += suffix;
  if (more > 0) texts.push_back(fmt::format("and {} more", more));
  return Join(texts, "\n");
}

std::string DescribePlace(const ElementOf& element) {
  return element.key +
         (element.shape.empty() ? "" : Describe(Unravel(element.position, element.shape)));
}

std::string DescribeLandings(const MapFault& fault, std::string_view suffix = "") {
  Names texts;
  for (const Landing& landing : fault.landings) {
    texts.push_back(fmt::format(
        "{} on rank {} holds {}", DescribePlace(landing.held), landing.rank,
        landing.source.key.empty() ? "nothing of the checkpoint" : DescribePlace(landing.source)));
  }
  return FirstFew(texts, kKeysDetailedMax, suffix);
}

std::string DescribeWrongScale(const MapFault& fault) {
  const Landing& weight = fault.landings.at(0);
  const Landing& scale = fault.landings.at(1);
  std::string text = fmt::format("{} on rank {} is made from {}", DescribePlace(weight.held),
                                 weight.rank, DescribePlace(weight.source));
  if (!scale.source.key.empty())
    text += ", whose scale in the checkpoint is " + DescribePlace(scale.source);
  return text + (scale.held.key.empty() ? ",\nbut is not the product of the two"
                                        : ",\nbut with the rank's " + DescribePlace(scale.held) +
                                              " it stands for another value");
}

std::string DescribeBeliedClaim(const MapFault& fault) {
  SHARDCHECK_ASSERT(fault.declared.has_value());
  const DeclaredPart& part = *fault.declared;
  const std::string claimed =
      fault.landings.size() > 1
          ? DescribePlace(fault.landings[1].source)
          : fmt::format("an element that the checkpoint lacks ('{}', from offsets {})", part.source,
                        Describe(part.offsets));
  return fmt::format("{},\nbut {} declares {}", DescribeLandings({.landings = {fault.landings[0]}}),
                     part.by, claimed);
}

Line DescribeMapFault(Code code, const MapFault& fault) {
  const auto parts = [&](std::string_view suffix) {
    return FirstFew(fault.parts, kKeysDetailedMax, suffix);
  };
  switch (code) {
    case Code::kLost:
      return {"lost", parts(" reaches no rank")};
    case Code::kUnwritten:
      return {"unwritten",
              parts(" gets nothing of the checkpoint") +
                  "\nif that is meant, name the key in keeps=; padding may also be set to zero"};
    case Code::kPrecisionLost:
      return {"rounded", DescribeLandings(fault, ", rounded through a 16-bit float")};
    case Code::kWrongScale:
      return {"scale", DescribeWrongScale(fault)};
    case Code::kStaleAfterReload:
      return {"second load", parts(" is not what a first load gives")};
    case Code::kDependsOnKeyOrder:
      return {"key order", parts(" changes when the checkpoint's keys come in another order")};
    case Code::kStaleAfterSync:
      return {fmt::format("sync {}", fault.syncs), parts(" still holds earlier weights")};
    case Code::kWrongAfterSync:
      return {fmt::format("sync {}", fault.syncs),
              parts(" is not what a cold load gives") +
                  (fault.updated ? "" : "\nthe trainer had no update since a sync that was right")};
    case Code::kIrregularOrder:
      return {"irregular", "numbered keys arrive out of order:\n" + DescribeLandings(fault)};
    case Code::kIrregularKeys:
      return {"irregular",
              "keys that differ only by a number follow two rules:\n" + DescribeLandings(fault)};
    case Code::kIrregularRanks:
      return {"irregular", "the ranks follow no one rule:\n" + DescribeLandings(fault)};
    case Code::kUnequalCopies:
      return {"irregular",
              "some elements have more copies than others:\n" + DescribeLandings(fault)};
    case Code::kBiasApart:
      return {"irregular",
              "a bias does not follow the rows of its weight:\n" + DescribeLandings(fault)};
    case Code::kNotAsDeclared:
      return {"declared", DescribeBeliedClaim(fault)};
    default:
      SHARDCHECK_ASSERT(code == Code::kMapChanged);
      return {"recorded",
              fault.parts.empty() ? "no such rule" : FirstFew(fault.parts, 2 * kKeysDetailedMax)};
  }
}

}  // namespace

Explanation ExplainMap(const Finding& finding) {
  const auto& fault = std::get<MapFault>(finding.details.at(0));
  Explanation explained = {.lines = {DescribeMapFault(finding.code, fault)}};
  if (!fault.rules.empty())
    explained.lines.push_back({"map", FirstFew(fault.rules, 2 * kKeysDetailedMax)});
  Names sentences;
  for (const Line& line : explained.lines) sentences.push_back(line.label + ": " + line.text);
  explained.message = Join(sentences, "\n");
  if (finding.kind() == Kind::kLayout && finding.code != Code::kMapChanged && !fault.declared &&
      finding.step == "load")
    explained.lines.push_back(
        {"if meant", "outputs= that depend on these tensors, and agree, make this a note"});
  return explained;
}

}  // namespace shardcheck
