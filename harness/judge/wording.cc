#include "harness/judge/wording.h"

#include <algorithm>
#include <array>

#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

// The segments that turn `plain` into `key`, if inserting segments is all it takes.
std::optional<std::set<std::string>> InsertedSegments(const std::string& plain,
                                                      const std::string& key) {
  const std::vector<std::string> wanted = Split(plain, '.');
  std::set<std::string> inserted;
  size_t next = 0;
  for (const std::string& segment : Split(key, '.')) {
    if (next < wanted.size() && segment == wanted[next]) {
      ++next;
    } else {
      inserted.insert(segment);
    }
  }
  return next == wanted.size() ? std::optional(inserted) : std::nullopt;
}

std::string DescribeKeys(const std::vector<std::string>& missing,
                         const std::vector<std::string>& extra) {
  // If every extra key is a missing one with the same segments added, those explain it all.
  for (const std::string& candidate : extra.empty() ? Names() : missing) {
    const auto segments = InsertedSegments(candidate, extra.front());
    const auto is_explained = [&](const std::string& key) {
      return std::any_of(missing.begin(), missing.end(), [&](const std::string& plain) {
        return InsertedSegments(plain, key) == segments;
      });
    };
    if (segments && missing.size() == extra.size() &&
        std::all_of(extra.begin(), extra.end(), is_explained)) {
      return fmt::format("has '{}' for '{}': {} is left in {}", extra.front(), candidate,
                         QuotedFew({segments->begin(), segments->end()}),
                         Counted(std::ssize(extra), "key"));
    }
  }
  std::vector<std::string> parts;
  if (!missing.empty()) parts.push_back("lacks " + QuotedFew(missing));
  if (!extra.empty()) parts.push_back("should not have " + QuotedFew(extra));
  return Join(parts, ", and ");
}

std::string DescribeClass(const Holding& holding) {
  return holding.subclass.empty() ? "plain tensor" : holding.subclass;
}

std::string_view DescribeRole(Role role) {
  if (role == Role::kParameter) return "a parameter";
  return role == Role::kBuffer ? "a persistent buffer" : "a non-persistent buffer";
}

std::string DescribeWrongHolding(const WrongHolding& wrong) {
  const Holding& want = wrong.expected;
  const Holding& have = wrong.actual;
  switch (wrong.code) {
    case Code::kNotATensor:
      return fmt::format("holds something other than a {} tensor", Info(want.dtype).name);
    case Code::kNotGathered:
      return fmt::format("returned {}, not the full tensor", Describe(have.layout));
    case Code::kLayoutChanged:
      return fmt::format("held {} before the load, but holds {} after it", Describe(want.layout),
                         Describe(have.layout));
    case Code::kShardResized:
      return fmt::format("has a local tensor of shape {}, but had one of shape {} before the load",
                         Describe(have.local_shape), Describe(want.local_shape));
    case Code::kWrongShape:
      return fmt::format("has shape {}, not {}", Describe(have.shape), Describe(want.shape));
    case Code::kWrongDType:
      return fmt::format("has dtype {}, not {}", Info(have.dtype).name, Info(want.dtype).name);
    case Code::kWrongClass:
      return fmt::format("holds a {}, not a {}", DescribeClass(have), DescribeClass(want));
    case Code::kWrongLocalShape:
      return fmt::format("has a local tensor of shape {}, but {} gives it {}",
                         Describe(have.local_shape), Describe(have.layout),
                         Describe(want.local_shape));
    case Code::kStillOnMeta:
      return "holds no values: the tensor is still on the meta device";
    case Code::kNotContiguous:
      return "holds the right values, but the load left them non-contiguous";
    case Code::kWrongDevice:
      return fmt::format(
          "holds the right values, but the load left them on {}, not on its own device", have.away);
    case Code::kUnfrozen:
      return "holds the right values, but the load unfroze them: they now require gradients";
    case Code::kFrozen:
      return "holds the right values, but the load froze them: they no longer require gradients";
    case Code::kWrongRole:
      return fmt::format("held {} before the load, but holds {} after it", DescribeRole(want.role),
                         DescribeRole(have.role));
    default:
      SHARDCHECK_ASSERT(wrong.code == Code::kWrongObject);
      return fmt::format("has {}, not {}", have.role == Role::kObject ? have.text : "a tensor",
                         want.text);
  }
}

std::string DescribeChange(const Changed& change) {
  if (!change.now) return "is gone";
  if (!change.was) return "is new: " + DescribeHolding(*change.now);
  const Holding& was = *change.was;
  const Holding& now = *change.now;
  if (!change.elements.empty()) {
    return fmt::format("held {} at local index {}, and now holds {}",
                       DescribeElement(change.elements[0], 0), change.local_index,
                       DescribeElement(change.elements[1], 0));
  }
  if (!AreOfOneForm(was, now))
    return fmt::format("was {}, and is now {}", DescribeHolding(was), DescribeHolding(now));
  if (was.meta != now.meta) return now.meta ? "has lost its values" : "was on the meta device";
  return fmt::format("had a local shape of {}, and now has {}", Describe(was.local_shape),
                     Describe(now.local_shape));
}

// The line for one key.
Line DescribeKey(const Finding& finding, const Detail& detail) {
  if (const auto* wrong = std::get_if<WrongHolding>(&detail))
    return {wrong->actual.key, Who({wrong->rank}) + " " + DescribeWrongHolding(*wrong)};
  if (const auto* bad = std::get_if<BadShards>(&detail)) return {bad->key, bad->problem};
  if (const auto* change = std::get_if<Changed>(&detail)) {
    return {
        change->key,
        fmt::format("in {} on {}, {}{}", finding.what, Who({change->rank}), DescribeChange(*change),
                    finding.kind() == Kind::kLeak ? ", after " + finding.step : "")};
  }
  const auto& values = std::get<WrongValues>(detail);
  return {values.key,
          fmt::format("{}{} {}; {} of {} {}, allowed: {}",
                      values.ranks.size() > 1 ? "the reduction of " : "", Who(values.ranks),
                      values.cause, values.wrong, Counted(values.total, "value"),
                      values.wrong == 1 ? "differs" : "differ", Describe(values.tolerance))};
}

Explanation ExplainByKey(const Finding& finding) {
  Explanation explained;
  Names sentences;
  for (const Detail& detail : finding.details) {
    const Line& line = explained.lines.emplace_back(DescribeKey(finding, detail));
    sentences.push_back(line.label.empty() ? line.text : line.label + ": " + line.text);
  }
  explained.message = Join(sentences, "\n");
  // A change names its own place.
  if (std::holds_alternative<Changed>(finding.details.front())) return explained;
  if (finding.code == Code::kFilesDamaged) explained.lines = {{"files", explained.message}};
  if (finding.keys.size() > kKeysDetailedMax) {
    explained.lines.push_back(
        {"also", QuotedFew({finding.keys.begin() + kKeysDetailedMax, finding.keys.end()})});
  }
  if (!finding.site.empty() && finding.kind() != Kind::kKeys) {
    explained.lines.insert(explained.lines.begin(), {"in", finding.what});
    explained.message = finding.what + ": " + explained.message;
  }
  return explained;
}

Explanation ExplainKeys(const Finding& finding, const WrongKeys& keys) {
  const std::string text = Who({keys.rank}) + " " + DescribeKeys(keys.missing, keys.unexpected);
  Explanation explained = {finding.what + ": " + text, {{finding.what, text}}};
  if (!finding.origin.empty()) explained.lines.push_back({"keys from", finding.origin});
  return explained;
}

Explanation ExplainTie(const Finding& finding, const WrongTie& tie) {
  const std::string text = fmt::format("is {} '{}' on one device, but {} on rank {} after {}",
                                       tie.should_be_tied ? "tied to" : "separate from", tie.other,
                                       tie.should_be_tied ? "separate" : "tied to it", tie.rank,
                                       finding.step == "shard" ? "sharding" : "the load");
  return {fmt::format("'{}' {}", tie.key, text), {{tie.key, text}}};
}

Explanation ExplainMemory(const Finding& finding, const OverBudget& over) {
  const RankMemory& used = over.used;
  const int64_t budget = used.budget.value_or(0);
  std::string text = fmt::format(
      "held {} beyond its {} of shards during the {}, which is {} over its budget of {}",
      DescribeBytes(used.extra()), DescribeBytes(used.shards), finding.step,
      DescribeBytes(used.extra() - budget), DescribeBytes(budget));
  if (!over.keys.empty()) {
    text += fmt::format("\none allocation has {}, the whole size of {}",
                        DescribeBytes(used.largest), QuotedFew(over.keys));
  }
  const std::string who = Who({finding.ranks.front()});
  Explanation explained = {who + " " + text, {{who, text}}};
  if (finding.ranks.size() > 1)
    explained.lines.push_back({"also", Who({finding.ranks.begin() + 1, finding.ranks.end()})});
  return explained;
}

}  // namespace

std::string DescribeHolding(const Holding& holding) {
  if (holding.role == Role::kObject) return holding.text;
  return fmt::format("{} of {} {}", Describe(holding.layout), Info(holding.dtype).name,
                     Describe(holding.shape));
}

Explanation Explain(const Finding& finding) {
  if (finding.ordeal) return ExplainTrainer(finding);
  const Detail& first = finding.details.at(0);
  if (const auto* keys = std::get_if<WrongKeys>(&first)) return ExplainKeys(finding, *keys);
  if (const auto* tie = std::get_if<WrongTie>(&first)) return ExplainTie(finding, *tie);
  if (const auto* over = std::get_if<OverBudget>(&first)) return ExplainMemory(finding, *over);
  if (std::holds_alternative<MapFault>(first)) return ExplainMap(finding);
  if (const auto* proof = std::get_if<ProvedDeadlock>(&first))
    return {proof->text, {{"in " + finding.step, proof->text}}};
  const bool ended =
      std::holds_alternative<Whereabouts>(first) || std::holds_alternative<Refusal>(first);
  return ended ? ExplainEnding(finding) : ExplainByKey(finding);
}

std::string Who(const std::vector<int>& ranks) {
  if (ranks == std::vector{kInFiles}) return "the checkpoint";
  return ranks == std::vector{kOneDevice} ? "one device" : Numbered("rank", ranks);
}

std::string DescribeBytes(int64_t bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, kUnits.at(unit));
}

}  // namespace shardcheck
