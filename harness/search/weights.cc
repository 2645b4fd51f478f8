#include "harness/search/weights.h"

#include "harness/checkpoint/tools/selection.h"
#include "harness/core/base/text.h"
#include "harness/judge/endings.h"

namespace shardcheck {
namespace {

// Each takes a model's size on disk.
constexpr size_t kWeightsKeptMax = 3;

[[noreturn]] void RefuseWeights(const Subject& subject, std::string_view cause) {
  throw BadInput(fmt::format("the weights of {}::{} cannot be used: {}", subject.file.string(),
                             subject.name, cause));
}

// What is no plain tensor is left out: a model is given its own extra state back.
State SpoolCheckpoint(const std::string& path) {
  const Checkpoint checkpoint = OpenSelected(path, {.dequantize = true});
  RequireIntact(checkpoint);
  State state;
  for (const Entry& entry : checkpoint.entries) {
    const StoredTensor* stored = entry.tensor();
    if (stored != nullptr && stored->type->numeric && entry.standing != Standing::kAuxiliary) {
      state.push_back({entry.key, stored->values().Stream(), ""});
    }
  }
  return SpoolState(std::move(state));
}

State StateOfReport(const Report& report) {
  State state;
  for (const Holding& holding : report.holdings()) {
    if (holding.local && std::holds_alternative<Whole>(holding.layout)) {
      state.push_back({holding.key, *holding.local, ""});
    }
  }
  return state;
}

}  // namespace

std::variant<State, Verdict> WeightStore::Fetch(const Json& params) {
  for (const Kept& kept : kept_) {
    if (kept.params == params) return kept.state;
  }
  const Evidence evidence = executor_.Perform(subject_.name, kSingleDevice,
                                              {{Op::kWeights, {{"params", params}}}}, {}, false);
  const RankRecord& record = evidence.ranks.front();
  if (record.error_type == "BadTarget") throw BadInput(record.error_text);
  if (record.error_type == "TargetUnavailable") throw Unavailable(record.error_text);
  if (evidence.end != Evidence::End::kFinished) return JudgeSingleDevice(evidence);
  const Report& report = record.reports.at("weights");
  const std::string path = report.facts().value("path", "");
  for (const Kept& kept : kept_) {
    if (!path.empty() && kept.path == path) return kept.state;
  }
  if (kept_.size() == kWeightsKeptMax) kept_.pop_back();
  try {
    kept_.push_front({params, path, path.empty() ? StateOfReport(report) : SpoolCheckpoint(path)});
  } catch (const BadInput& error) {
    RefuseWeights(subject_, error.what());
  }
  return kept_.front().state;
}

State FitWeights(const Subject& subject, const State& weights, const Report& state) {
  const std::vector<size_t> ties = state.Ties();
  std::map<size_t, const Tensor*> tensors;
  Names unused;
  for (const NamedTensor& entry : weights) {
    const Holding* holding = state.Find(entry.key);
    if (holding == nullptr || holding->role == Role::kObject) {
      unused.push_back(entry.key);
    } else if (holding->shape != entry.tensor.shape()) {
      RefuseWeights(subject, fmt::format("'{}' has shape {} there, and {} in the model; to resize, "
                                         "make weights a function of a changing(...) parameter",
                                         entry.key, Describe(entry.tensor.shape()),
                                         Describe(holding->shape)));
    } else {
      tensors.try_emplace(ties[holding - state.holdings().data()], &entry.tensor);
    }
  }
  State fitted;
  Names missing;
  for (size_t i = 0; i < ties.size(); ++i) {
    const Holding& holding = state.holdings()[i];
    if (tensors.contains(ties[i])) {
      fitted.push_back({holding.key, *tensors[ties[i]], ""});
    } else if (holding.role != Role::kObject) {
      missing.push_back(holding.key);
    }
  }
  if (missing.empty()) return fitted;
  RefuseWeights(
      subject,
      fmt::format("they have no tensor for {}{}; select the model's with PATH::PREFIX, or make "
                  "weights a function that returns a dict with the model's keys",
                  QuotedFew(missing), unused.empty() ? "" : ", but have " + QuotedFew(unused)));
}

}  // namespace shardcheck
