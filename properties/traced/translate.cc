#include <algorithm>

#include "harness/core/tensor/values.h"
#include "properties/plan/steps.h"
#include "properties/traced/relayout.h"

namespace shardcheck {
namespace {

using Shares = std::map<std::string, TracedLayout::Share>;

// A report's key, round the key of the tensor that it is about: "state." "w" ".exp_avg".
struct KeyAround {
  std::string With(const std::string& key) const { return before + key + after; }

  std::string before;
  std::string tensor;
  std::string after;
};

KeyAround Dissect(const std::string& key, bool of_optimizer) {
  const std::string prefix = "state.";
  if (!of_optimizer || !key.starts_with(prefix)) return {"", key, ""};
  const size_t dot = key.rfind('.');
  return {prefix, key.substr(prefix.size(), dot - prefix.size()), key.substr(dot)};
}

// Appends to `holding` the elements of `local` that `part` names.
void Gather(const Holding& local, const Scattered& part, Holding& holding) {
  auto& all = std::get<Scattered>(holding.layout);
  const Indices& stored = part.stored.begin()->second;
  for (const Span& span : part.positions.spans()) all.positions.Append(span);
  all.stored.emplace_back(local.key, stored);
  holding.local_shape = {all.positions.size()};
  holding.meta |= local.meta;
  if (!local.local || !holding.local) {
    holding.local.reset();
    return;
  }
  std::string bytes = holding.local->bytes();
  const Tensor values = Cast(*local.local, holding.dtype);
  for (const Span& span : stored.spans()) bytes += values.Elements(span.start, span.count);
  holding.local = Tensor(holding.dtype, holding.local_shape, std::move(bytes));
}

class Translator {
 public:
  Translator(const Report& plain, const Shares& shares, bool of_optimizer)
      : plain_(plain), shares_(shares), of_optimizer_(of_optimizer) {}

  std::vector<Holding> Translate(const Report& report) && {
    std::vector<const Holding*> others;
    for (const Holding& held : report.holdings()) {
      const KeyAround key = Dissect(held.key, of_optimizer_);
      const auto share = shares_.find(key.tensor);
      if (share == shares_.end()) {
        others.push_back(&held);
      } else if (!share->second.alias.empty()) {
        Keep(held, key.With(share->second.alias));
      } else {
        for (const auto& [source, part] : share->second.parts)
          AddPart(held, key, share->second, source, part);
      }
    }
    for (const Holding* held : others) {
      const Holding* want = plain_.Find(held->key);
      // A shard may cut what is no part of the state in any way.
      if (held->role != Role::kTransient || (want != nullptr && want->shape == held->shape))
        Keep(*held, held->key);
    }
    return std::move(holdings_);
  }

 private:
  Holding& Keep(const Holding& held, const std::string& key) {
    const auto [place, is_new] = places_.try_emplace(key, holdings_.size());
    if (!is_new) return holdings_[place->second];
    Holding& kept = holdings_.emplace_back(held);
    kept.stored_as = std::exchange(kept.key, key);
    return kept;
  }

  void AddPart(const Holding& held, const KeyAround& key, const TracedLayout::Share& share,
               const std::string& source, const Scattered& part) {
    const bool is_new = !places_.contains(key.With(source));
    Holding& holding = Keep(held, key.With(source));
    // A step count, a name, or a tensor that a load has given another shape.
    if (held.role == Role::kObject || held.local_shape != share.local_shape) return;
    if (is_new) {
      holding.shape = plain_.Find(source)->shape;
      holding.layout = Scattered{};
      holding.local = Tensor(held.dtype, {0});
      // The parts of a fused tensor are not tied.
      if (share.parts.size() > 1) holding.address = holding.identity = 0;
    }
    if (std::holds_alternative<Scattered>(holding.layout)) Gather(held, part, holding);
  }

  const Report& plain_;
  const Shares& shares_;
  bool of_optimizer_;
  std::vector<Holding> holdings_;
  std::map<std::string, size_t> places_;
};

// The reports that a step makes of a rank's own part of the model.
Names OwnReports(const Step& step) {
  const bool by_pytorch =
      step.arguments.value("route", "") != kOwn && step.arguments.value("route", "") != "adapters";
  if (step.op == Op::kNameOptimizer)
    return by_pytorch ? Names{kOptimizerStateKeys, kOptimizerGroupKeys} : Names();
  const bool observes = step.op == Op::kObserve || step.op == Op::kObserveOptimizer ||
                        step.op == Op::kObserveExtraState;
  const bool saves = (step.op == Op::kSave || step.op == Op::kSaveOptimizer) && by_pytorch;
  return observes || saves ? Names{step.arguments.value("name", "")} : Names();
}

Report Extended(const Report& report, const std::vector<Holding>& more) {
  std::vector<Holding> holdings = report.holdings();
  holdings.insert(holdings.end(), more.begin(), more.end());
  return Report(std::move(holdings), report.facts());
}

class StageTranslation {
 public:
  StageTranslation(const Subject& subject, Attempt& attempt)
      : subject_(subject),
        plain_(attempt.model->live),
        evidence_(attempt.stages.back()),
        reference_(attempt.stages.front().ranks.front()),
        held_(evidence_.ranks.size()) {}

  void Begin(const TracedLayout* layout) {
    layout_ = layout;
    std::ranges::fill(held_, std::nullopt);
  }

  void Translate(const Step& step) {
    for (const std::string& name : layout_ != nullptr ? OwnReports(step) : Names()) {
      const bool of_optimizer = step.op == Op::kObserveOptimizer || step.op == Op::kSaveOptimizer;
      // Without a save of the subject's own, the names that PyTorch gives are those that count.
      const bool keeps_names = Label(step) != "observe" && !layout_->cuts &&
                               !subject_.Saves(kOwn) && !subject_.Has("write");
      std::set<std::string> anywhere;
      for (size_t rank = 0; rank < held_.size(); ++rank) {
        const auto found = evidence_.ranks[rank].reports.find(name);
        if (found == evidence_.ranks[rank].reports.end()) continue;
        Report& report = found->second;
        const std::vector<Holding> zeros =
            name == kLoadedReport ? OweZeros(rank, report) : std::vector<Holding>();
        if (!layout_->ranks.empty() && !keeps_names)
          report = Report(Translator(plain_, layout_->ranks[rank], of_optimizer).Translate(report),
                          report.facts());
        if (!zeros.empty()) report = Extended(report, zeros);
        if (of_optimizer) report = report.Without({"param_groups.*.params"});
        if (step.op == Op::kObserve && !held_[rank]) held_[rank] = report;
        for (const Holding& holding : report.holdings()) anywhere.insert(holding.key);
      }
      Unite(name, of_optimizer, anywhere);
    }
  }

 private:
  // Returns the tensors that the shard left as zeros and the load filled, under keys for which one
  // device now has zeros.
  std::vector<Holding> OweZeros(size_t rank, const Report& report) {
    std::vector<Holding> filled;
    const auto expected = reference_.reports.find(kLoadedReport);
    if (layout_->ranks.empty() || expected == reference_.reports.end()) return filled;
    for (const auto& [key, share] : layout_->ranks[rank]) {
      const Holding* held = report.Find(key);
      if (!share.is_zeros || held == nullptr || !held->local) continue;
      const Tensor& values = *held->local;
      int64_t i = 0;
      while (i < values.size() && (values.At(i) == Number(0) || IsRankPoison(values, i))) ++i;
      if (i == values.size()) continue;
      Holding& holding =
          filled.emplace_back(HoldWhole(key + ", which the shard leaves as zeros", values));
      holding.stored_as = key;
      Holding zeros = holding;
      zeros.local = Tensor(values.dtype(), values.shape());
      if (expected->second.Find(zeros.key) == nullptr)
        expected->second = Extended(expected->second, {zeros});
      // The rank had it all along.
      if (const auto before = evidence_.ranks[rank].reports.find(kShardedReport);
          before != evidence_.ranks[rank].reports.end())
        before->second = Extended(before->second, {WithoutValues(holding)});
    }
    return filled;
  }

  // A rank need not have a key that another has, unless it holds that key's tensor.
  void Unite(const std::string& name, bool of_optimizer, const std::set<std::string>& anywhere) {
    Names absent;
    for (const Holding& want : plain_.holdings()) {
      if (want.role == Role::kTransient && !anywhere.contains(want.key)) absent.push_back(want.key);
    }
    // A rank may keep one of two tied keys.
    const std::vector<size_t> ties = plain_.Ties();
    for (size_t i = 0; i < ties.size(); ++i) {
      for (size_t j = 0; j < ties.size() && ties[i] != i; ++j) {
        const std::string& key = plain_.holdings()[j].key;
        if (ties[j] == ties[i] && !anywhere.contains(key) && layout_->cuts) absent.push_back(key);
      }
    }
    if (of_optimizer) absent.emplace_back("param_groups.*.params");
    if (const auto expected = reference_.reports.find(name); expected != reference_.reports.end())
      expected->second = expected->second.Without(absent);
    for (size_t rank = 0; rank < held_.size(); ++rank) {
      const auto found = evidence_.ranks[rank].reports.find(name);
      if (found == evidence_.ranks[rank].reports.end()) continue;
      Json facts = found->second.facts();
      for (const std::string& key : anywhere) {
        if (!held_[rank] || held_[rank]->Find(Dissect(key, of_optimizer).tensor) == nullptr)
          facts["excused"].push_back(key);
      }
      found->second = Report(found->second.holdings(), std::move(facts));
    }
  }

  const Subject& subject_;
  const Report& plain_;
  Evidence& evidence_;
  RankRecord& reference_;
  const TracedLayout* layout_ = nullptr;
  // Each rank's first report of the model once it was sharded.
  std::vector<std::optional<Report>> held_;
};

}  // namespace

void TranslateReports(const Subject& subject, const StageLayouts& layouts, Attempt& attempt) {
  const size_t at = attempt.stages.size() - 1;
  StageTranslation translation(subject, attempt);
  auto next = layouts[at].begin();
  for (const Step& step : attempt.plan.stages[at].steps) {
    if (step.op == Op::kBuild) translation.Begin(nullptr);
    if (step.op == Op::kShard) translation.Begin((next++)->get());
    translation.Translate(step);
  }
}

}  // namespace shardcheck
