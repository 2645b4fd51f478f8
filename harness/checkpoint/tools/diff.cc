#include "harness/checkpoint/tools/diff.h"

#include <algorithm>
#include <map>
#include <set>

#include "harness/checkpoint/formats/spelling.h"
#include "harness/checkpoint/tools/pairing.h"
#include "harness/checkpoint/tools/selection.h"
#include "harness/checkpoint/tools/shares.h"
#include "harness/checkpoint/tools/witness.h"
#include "harness/core/base/interrupt.h"
#include "harness/core/base/parallel.h"
#include "harness/core/base/text.h"
#include "harness/core/compare/repeated.h"
#include "harness/core/compare/runs.h"
#include "harness/core/tensor/values.h"

namespace shardcheck {
namespace {

constexpr size_t kShownValueBytes = 120;

Tolerance ToleranceFor(const DiffOptions& options, const std::string& key, DType dtype) {
  if (const auto ruled = MatchTolerance(options.rules, key, dtype)) return *ruled;
  if (Info(dtype).mantissa_bits == 0) return {};
  const Tolerance base = options.close ? ComputedTolerance(dtype) : Tolerance{};
  return {options.rtol.value_or(base.rtol), options.atol.value_or(base.atol)};
}

std::string DescribeContent(const Entry& entry) {
  if (const StoredTensor* tensor = entry.tensor()) {
    return fmt::format("a tensor of {} {}", tensor->type->name, Describe(tensor->shape()));
  }
  return Abridged(entry.literal()->text, kShownValueBytes);
}

const std::string& TextOnRank(const Literal& literal, int rank) {
  for (const auto& [dissenter, text] : literal.dissent) {
    if (dissenter == rank) return text;
  }
  return literal.text;
}

// Two tensors under one key, and their range of Readings: one for each replica.
struct TensorPair {
  EntryPair entries;
  Tolerance tolerance;
  size_t first_reading = 0;
  size_t readings = 0;

  const StoredTensor& expected() const { return *entries.expected->tensor(); }
  const StoredTensor& actual() const { return *entries.actual->tensor(); }
};

KeyFinding Worded(KeyFinding finding) {
  std::vector<std::string> parts;
  if (!finding.message.empty()) parts.push_back(finding.message);
  if (!finding.cause.empty()) parts.push_back("it " + finding.cause);
  if (finding.values) parts.push_back(DescribeErrors(*finding.values));
  finding.message = Join(parts, "; ");
  return finding;
}

// Equal bytes are equal weights in any format. Of others, nothing is known.
void CompareForeignFiles(const Checkpoint& expected, const Checkpoint& actual,
                         CheckpointResult& result) {
  const auto bytes_of = [](const fs::path& path) {
    const FileRange range = OpenRange(path);
    return TensorSource(DType::kUInt8, {range.size}, {{range.file, 0, RowMajor({range.size})}});
  };
  for (const auto& [name, path] : expected.foreign_files) {
    const auto other = actual.foreign_files.find(name);
    if (other == actual.foreign_files.end()) continue;
    const TensorSource want = bytes_of(path);
    const TensorSource have = bytes_of(other->second);
    const auto same = [&](int64_t start) {
      ThrowIfInterrupted();
      const int64_t count = std::min(want.BlockElements(), want.size() - start);
      return want.Read(start, count) == have.Read(start, count);
    };
    bool equal = want.size() == have.size();
    for (int64_t start = 0; equal && start < want.size(); start += want.BlockElements()) {
      equal = same(start);
    }
    if (!equal)
      result.left_out.push_back({name, "its format is not read, and its bytes differ", true});
  }
}

std::string NameComparison(const Checkpoint& expected, const Checkpoint& actual,
                           const DiffOptions& options) {
  std::string text = fmt::format("{} {} {} {}", options.close, options.rtol.value_or(-1),
                                 options.atol.value_or(-1), options.ignore_dtype);
  for (const ToleranceRule& rule : options.rules) {
    text += fmt::format(" {} {} {}", rule.keys, rule.dtype ? Info(*rule.dtype).name : "",
                        Describe(rule.tolerance));
  }
  // As given, so that runners with their own working folders can use relative paths.
  for (const Checkpoint* side : {&expected, &actual}) {
    text += " " + (side->path / "").lexically_normal().string();
  }
  return fmt::format("{:016x}", MixSeed(HashSides(expected, actual), text));
}

class Differ {
 public:
  Differ(const Checkpoint& expected, const DiffOptions& options, CheckpointResult& result)
      : options_(options), twins_(expected), result_(result) {}

  TwinIndex& twins() { return twins_; }

  void Add(const EntryPair& pair) {
    for (const Entry* entry : {pair.expected, pair.actual}) {
      if (const auto* unreadable = std::get_if<Unreadable>(&entry->content)) {
        result_.left_out.push_back({entry->key, unreadable->what, true});
        return;
      }
    }
    if (pair.expected->tensor() != nullptr && pair.actual->tensor() != nullptr) {
      AddTensors({pair});
    } else {
      CompareLiterals(pair);
    }
  }

  void Finish(const OnProgress& progress) {
    errors_ = MeasureAll(readings_, "comparing", progress);
    for (const Errors& errors : errors_) {
      result_.tolerance_used = std::max(result_.tolerance_used, errors.tolerance_used);
    }
    std::erase_if(pairs_, [&](const TensorPair& pair) { return Agrees(pair); });
    std::deque<KeyFinding> findings(pairs_.size());
    ParallelFor(std::ssize(pairs_), [&](int64_t i, int worker) {
      if (worker == 0 && progress) progress("explaining", i, std::ssize(pairs_));
      findings[i] = Explain(pairs_[i]);
    });
    ExplainMovedRuns(findings);
    for (; !findings.empty(); findings.pop_front()) {
      result_.findings.push_back(Worded(std::move(findings.front())));
    }
  }

 private:
  bool TextsAgree(const std::string& key, const std::string& expected, const std::string& actual) {
    if (expected == actual) return true;
    const SpeltFloats want = SplitFloats(expected);
    const SpeltFloats have = SplitFloats(actual);
    if (want.rest != have.rest || want.floats.size() != have.floats.size()) return false;
    const Errors errors =
        Measure({DType::kFloat64, reinterpret_cast<const char*>(want.floats.data())},
                {DType::kFloat64, reinterpret_cast<const char*>(have.floats.data())},
                std::ssize(want.floats), ToleranceFor(options_, key, DType::kFloat64));
    result_.tolerance_used = std::max(result_.tolerance_used, errors.tolerance_used);
    return errors.count == 0;
  }

  void CompareLiterals(const EntryPair& pair) {
    ++result_.values;
    const std::string& key = pair.expected->key;
    const Literal* expected = pair.expected->literal();
    const Literal* actual = pair.actual->literal();
    const bool both = expected != nullptr && actual != nullptr;
    if (!both || !TextsAgree(key, expected->text, actual->text)) {
      result_.findings.push_back(
          {both ? Code::kWrongObject : Code::kNotATensor,
           {key},
           fmt::format("expected {}, found {}", DescribeContent(*pair.expected),
                       DescribeContent(*pair.actual))});
      return;
    }
    std::set<int> ranks;
    for (const Literal* literal : {expected, actual}) {
      for (const auto& [rank, text] : literal->dissent) ranks.insert(rank);
    }
    std::erase_if(ranks, [&](int rank) {
      return TextsAgree(key, TextOnRank(*expected, rank), TextOnRank(*actual, rank));
    });
    if (ranks.empty()) return;
    const int first = *ranks.begin();
    KeyFinding finding{Code::kWrongObject, {key}};
    finding.message = fmt::format("expected {}, found {} on rank {}",
                                  Abridged(TextOnRank(*expected, first), kShownValueBytes),
                                  Abridged(TextOnRank(*actual, first), kShownValueBytes), first);
    finding.ranks = {ranks.begin(), ranks.end()};
    result_.findings.push_back(std::move(finding));
  }

  void AddTensors(TensorPair pair) {
    const StoredTensor& expected = pair.expected();
    const StoredTensor& actual = pair.actual();
    ++result_.tensors;
    result_.bytes += expected.size_bytes();
    const bool numeric = expected.type->numeric && actual.type->numeric;
    if (numeric) {
      pair.tolerance = ToleranceFor(options_, pair.entries.expected->key,
                                    Coarser(expected.type->dtype, actual.type->dtype));
    }
    pair.first_reading = readings_.size();
    const auto add = [&](size_t expected_copy, size_t actual_copy) {
      readings_.push_back(
          {&expected.copies[expected_copy], &actual.copies[actual_copy], pair.tolerance});
      ++pair.readings;
    };
    if (expected.shape() == actual.shape() && (numeric || expected.type == actual.type)) {
      // Ranks may rightly differ, as in a batch norm's statistics, so like is held to like if it
      // can.
      const bool alike = expected.copies.size() == actual.copies.size();
      for (size_t copy = 0; copy < actual.copies.size(); ++copy) add(alike ? copy : 0, copy);
      for (size_t copy = 1; !alike && copy < expected.copies.size(); ++copy) add(copy, 0);
    }
    pairs_.push_back(pair);
  }

  bool DTypesAgree(const TensorPair& pair) const {
    const ElementType* expected = pair.expected().type;
    const ElementType* actual = pair.actual().type;
    const ElementType* wide = &TypeOf(DType::kFloat32);
    return expected == actual || (options_.ignore_dtype && expected->numeric && actual->numeric) ||
           (pair.entries.expected->standing == Standing::kWidened && actual == wide) ||
           (pair.entries.actual->standing == Standing::kWidened && expected == wide);
  }

  std::vector<size_t> WrongReadings(const TensorPair& pair) const {
    std::vector<size_t> wrong;
    for (size_t i = pair.first_reading; i < pair.first_reading + pair.readings; ++i) {
      if (errors_[i].count > 0) wrong.push_back(i);
    }
    return wrong;
  }

  bool Agrees(const TensorPair& pair) const {
    return pair.readings > 0 && DTypesAgree(pair) && WrongReadings(pair).empty();
  }

  MaybeCause ExplainValues(const TensorPair& pair, size_t index) {
    if (!pair.expected().type->numeric) return std::nullopt;
    const TensorSource& expected = *readings_[index].first;
    const TensorSource& actual = *readings_[index].second;
    Mismatch mismatch{expected, actual, pair.tolerance, errors_[index]};
    for (const Entry* twin : twins_.Candidates(actual)) {
      if (twin == pair.entries.expected) continue;
      mismatch.lookalikes.push_back(
          {fmt::format("holds the values of '{}'", twin->key), twin->tensor()->values()});
    }
    if (expected.shape().size() == 2) mismatch.lookalikes.push_back(Transposed(expected));
    if (auto shard = FirstShardRepeated(expected, errors_[index].first)) {
      mismatch.lookalikes.push_back(*std::move(shard));
    }
    return FindCause(mismatch);
  }

  // Runs can move between tensors, so all that are wrong are searched together.
  void ExplainMovedRuns(std::deque<KeyFinding>& findings) {
    std::map<DType, std::vector<size_t>> by_dtype;
    for (size_t i = 0; i < pairs_.size(); ++i) {
      const ElementType* type = pairs_[i].expected().type;
      if (findings[i].values && type == pairs_[i].actual().type && type->numeric) {
        by_dtype[type->dtype].push_back(i);
      }
    }
    for (const auto& [dtype, indices] : by_dtype) {
      std::vector<WrongTensor> tensors;
      tensors.reserve(indices.size());
      for (const size_t i : indices) {
        const size_t wrong = WrongReadings(pairs_[i]).front();
        tensors.push_back({findings[i].keys.front(), readings_[wrong].first,
                           readings_[wrong].second, errors_[wrong], findings[i].cause});
      }
      FindMovedRuns(tensors);
      for (size_t i = 0; i < indices.size(); ++i) {
        findings[indices[i]].cause = std::move(tensors[i].cause);
      }
    }
  }

  // Its message is still without the cause and the errors.
  KeyFinding Explain(const TensorPair& pair) {
    const StoredTensor& expected = pair.expected();
    const StoredTensor& actual = pair.actual();
    KeyFinding finding{Code::kWrongValues, {pair.entries.expected->key}};
    std::vector<std::string> parts;
    if (!DTypesAgree(pair)) {
      finding.code = Code::kWrongDType;
      parts.push_back(fmt::format("expected {}, found {}", pair.expected().type->name,
                                  pair.actual().type->name));
    }
    const std::vector<size_t> wrong = WrongReadings(pair);
    if (expected.shape() != actual.shape()) {
      finding.code = Code::kWrongShape;
      parts.push_back(fmt::format("expected the shape {}, found {}", Describe(expected.shape()),
                                  Describe(actual.shape())));
      if (!expected.type->is_packed() && !actual.type->is_packed()) {
        finding.cause =
            FindShapeCause(expected.values(), actual.values(), pair.tolerance).value_or("");
      }
    } else if (!wrong.empty()) {
      finding.values = WitnessOfErrors(readings_[wrong[0]], errors_[wrong[0]]);
      finding.cause = ExplainValues(pair, wrong[0]).value_or("");
      if (wrong.size() < pair.readings) {
        parts.push_back(fmt::format("its replicas differ: {} of {} agree",
                                    pair.readings - wrong.size(), pair.readings));
      }
      std::set<int> ranks;
      for (const size_t i : wrong) {
        for (const int rank : WrongRanks(readings_[i], errors_[i])) ranks.insert(rank);
      }
      finding.ranks = {ranks.begin(), ranks.end()};
    } else if (pair.readings > 0) {
      parts.emplace_back("the values agree");
    }
    finding.message = Join(parts, "; ");
    return finding;
  }

  const DiffOptions& options_;
  TwinIndex twins_;
  CheckpointResult& result_;
  std::vector<TensorPair> pairs_;
  std::vector<Reading> readings_;
  std::vector<Errors> errors_;
};

}  // namespace

void Diff(const Checkpoint& expected, const Checkpoint& actual, const DiffOptions& options,
          const OnProgress& progress, CheckpointResult& result) {
  RequireIntact(expected);
  RequireIntact(actual);
  Differ differ(expected, options, result);
  std::vector<EntryPair> pairs =
      PairEntries(expected, actual, differ.twins(), options.share == 1 ? &result : nullptr);
  result.has_tensor_values = std::any_of(pairs.begin(), pairs.end(), [](const EntryPair& pair) {
    const StoredTensor* tensor = pair.expected->tensor();
    return tensor != nullptr && tensor->size_bytes() > 0 && pair.actual->tensor() != nullptr;
  });
  if (options.share_count) {
    pairs = ShareOf(pairs, options.share, *options.share_count);
    result.comparison = NameComparison(expected, actual, options);
  }
  if (options.share == 1) CompareForeignFiles(expected, actual, result);
  for (const EntryPair& pair : pairs) differ.Add(pair);
  differ.Finish(progress);
}

}  // namespace shardcheck
