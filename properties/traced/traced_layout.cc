#include "properties/traced/traced_layout.h"

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/judge/maps/conservation.h"
#include "harness/judge/maps/regularity.h"
#include "properties/plan/steps.h"

namespace shardcheck {
namespace {

Probing ProbingOfShard(const Case& test_case, const Inventory& model, bool by_load) {
  Probing probing = {.world = test_case.world,
                     .each = BuildSteps(test_case.model, false, false),
                     .depth = Depth::kCopies};
  const Step shard = {
      Op::kShard, {{"stacks", test_case.shard == kOwn ? Json() : EncodeStacks(test_case.stacks)}}};
  if (by_load) {
    if (const Names keys = model.ObjectKeys(); !keys.empty())
      probing.each.push_back({Op::kKeepObjects, {{"keys", keys}}});
    Append(probing.each,
           {shard, {Op::kMaterialize}, PoisonStep(true), {Op::kLoad, {{"route", kOwn}}}});
  } else {
    Append(probing.each, {{Op::kFill}, shard});
  }
  probing.each.push_back(ObserveStep("", true));
  return probing;
}

bool ChangesStructureIn(const Probed& probed, const Inventory& model) {
  return ChangesStructure(model.live, Sightings(probed.evidence, PassReport(0)));
}

bool IsState(const MappedTensor& tensor) {
  return tensor.held.role != Role::kTransient && tensor.size() > 0;
}

bool HasComputed(const TraceMap& map) {
  return std::ranges::any_of(map.tensors, [](const MappedTensor& tensor) {
    return IsState(tensor) && tensor.Count(Fate::kComputed) > 0;
  });
}

// Whether a shard has made tensors that it has not filled.
bool HasBlanks(const TraceMap& map) {
  return std::ranges::any_of(map.tensors, [](const MappedTensor& tensor) {
    return IsState(tensor) && tensor.Sources().empty();
  });
}

bool HasCopies(const TraceMap& map) {
  return std::ranges::any_of(map.tensors, [](const MappedTensor& tensor) {
    return IsState(tensor) && tensor.Count(Fate::kCopied) == tensor.size();
  });
}

bool IsIdentity(const MappedTensor& tensor) {
  bool same = true;
  for (const Patch& patch : tensor.patches) {
    same &= patch.from.placed();
    ForEachPair(patch.where, [&](int64_t position, int64_t index) { same &= position == index; });
  }
  return same;
}

std::string KeyFor(const SourceTensor& source, const MappedTensor& tensor) {
  return Contains(source.tied, tensor.held.key) ? tensor.held.key : source.key;
}

// A declared layout is never excused by what the shard put into it. Nor does a load that was traced
// get to rearrange a tensor that the shard left as it was.
std::string AliasOf(const TraceMap& map, const MappedTensor& tensor, bool by_load) {
  const std::map<int, int64_t> sources = tensor.Sources();
  if (sources.size() != 1) return "";
  const SourceTensor& source = map.sources[sources.begin()->first];
  const std::string key = KeyFor(source, tensor);
  const bool is_declared = !std::holds_alternative<Whole>(tensor.held.layout) ||
                           (by_load && map.world > 1 && key == tensor.held.key);
  return source.shape == tensor.held.shape && (is_declared || IsIdentity(tensor)) ? key : "";
}

// An empty shard has no element to trace. It is what the nearest earlier rank's is, or its
// namesake.
std::string AliasOfEmpty(const TracedLayout& layout, const MappedTensor& tensor,
                         const Inventory& model) {
  std::string alias;
  for (int rank = 0; rank < tensor.rank; ++rank) {
    const auto found = layout.ranks[rank].find(tensor.held.key);
    if (found != layout.ranks[rank].end() && !found->second.alias.empty())
      alias = found->second.alias;
  }
  const Holding* plain = model.live.Find(alias.empty() ? tensor.held.key : alias);
  return plain != nullptr && plain->shape == tensor.held.shape ? plain->key : "";
}

TracedLayout LayoutOf(const TraceMap& map, const Inventory& model, bool by_load) {
  TracedLayout layout = {std::vector<std::map<std::string, TracedLayout::Share>>(map.world),
                         by_load};
  std::vector<std::map<std::string, int>> uses(map.world);
  for (const MappedTensor& tensor : map.tensors) {
    for (const auto& entry : tensor.Sources())
      uses[tensor.rank][KeyFor(map.sources[entry.first], tensor)] += IsState(tensor) ? 1 : 0;
  }
  const std::set<std::string> filled = map.FilledKeys();
  for (const MappedTensor& tensor : map.tensors) {
    // A tensor that the shard adds is its own business.
    const bool is_added =
        !filled.contains(tensor.held.key) && model.live.Find(tensor.held.key) == nullptr;
    if (tensor.held.role == Role::kTransient || is_added) continue;
    TracedLayout::Share& share = layout.ranks[tensor.rank][tensor.held.key] = {
        tensor.held.local_shape, tensor.held.trainable};
    share.alias =
        tensor.size() == 0 ? AliasOfEmpty(layout, tensor, model) : AliasOf(map, tensor, by_load);
    if (uses[tensor.rank][share.alias] > 1) share.alias.clear();
    layout.renames |= !share.alias.empty() && share.alias != tensor.held.key;
    if (!share.alias.empty()) {
      uses[tensor.rank][share.alias] = 1;
      continue;
    }
    layout.cuts = true;
    share.is_zeros = !by_load && tensor.Count(Fate::kZero) == tensor.size();
    for (const Patch& patch : tensor.patches) {
      if (!patch.from.placed()) continue;
      Scattered& part = share.parts[KeyFor(map.sources[patch.from.source], tensor)];
      part.stored.resize(1, {tensor.held.key, {}});
      Indices& stored = part.stored[0].second;
      ForEachPair(patch.where, [&](int64_t position, int64_t index) {
        stored.Append({position, 1});
        part.positions.Append({index, 1});
      });
    }
  }
  for (auto& held : uses) {
    for (const SourceTensor& source : map.sources) {
      layout.staged |= held[source.key] == 0;
      for (const std::string& key : source.tied) layout.staged |= held[key] == 0;
    }
  }
  return layout;
}

Attempt Faulted(const Probed& probed, std::shared_ptr<const Inventory> model, Traced traced,
                Verdict verdict) {
  Attempt attempt = probed.ToAttempt(traced);
  attempt.model = std::move(model);
  attempt.verdict = std::move(verdict);
  attempt.verdict.finding.step = traced == Traced::kShard ? "shard" : "load";
  return attempt;
}

// On one rank a shard may cut nothing, and yet expect its load to rearrange what it would cut.
bool CutsOnTwoRanks(const Lab& lab, Case test_case, const Inventory& model) {
  if (std::exchange(test_case.world, 2) != 1 || lab.admit(test_case) == nullptr) return false;
  Steps steps = BuildSteps(test_case.model, false, false);
  Append(steps, {{Op::kShard, {{"stacks", Json()}}}, ObserveStep(kShardedReport, false)});
  try {
    return ChangesStructure(model.live,
                            Sightings(lab.Perform({kRanksStage, 2, steps}, {}), kShardedReport));
  } catch (const Unavailable&) {
    return false;
  }
}

// What is no copy may also be what a shard has left uninitialised.
bool ChangesValues(const Lab& lab, const Case& test_case, const Inventory& model) {
  Probing probing = ProbingOfShard(test_case, model, false);
  probing.depth = Depth::kFunctions;
  const Probed probed = TraceOnRanks(lab, model.live, test_case.data_seed, probing);
  return probed.map != nullptr && !FindLost(*probed.map, lab.subject.ignore);
}

LayoutOrFault TraceLoad(const Lab& lab, const Case& test_case,
                        const std::shared_ptr<const Inventory>& model) {
  const auto probing_of = [](const Case& one, const Inventory& its) {
    return ProbingOfShard(one, its, true);
  };
  const Probed probed =
      TraceOnRanks(lab, model->state, test_case.data_seed, probing_of(test_case, *model));
  if (probed.map == nullptr || HasComputed(*probed.map)) return nullptr;
  const auto is_padded = [&](const std::string& key) {
    return IsPaddedNearby(lab, test_case, key, probing_of);
  };
  Verdict verdict = JudgeConservation(
      *probed.map, {lab.subject.ignore, lab.subject.ignore, lab.rules, false, is_padded});
  if (const auto finding = verdict.found() || lab.subject.Has("outputs")
                               ? std::nullopt
                               : FindIrregularity(*probed.map))
    verdict = Verdict::Of(*finding);
  if (verdict.found()) return Faulted(probed, model, Traced::kLoad, verdict);
  return std::make_shared<const TracedLayout>(LayoutOf(*probed.map, *model, true));
}

}  // namespace

bool ChangesStructure(const Report& plain, const std::vector<Sighting>& sharded) {
  return std::ranges::any_of(sharded, [&](const Sighting& sighting) {
    return std::ranges::any_of(plain.holdings(), [&](const Holding& want) {
      const Holding* held = sighting.report->Find(want.key);
      return want.role != Role::kTransient && (held == nullptr || held->shape != want.shape);
    });
  });
}

std::shared_ptr<const TraceMap> MapOfSubject(const Lab& lab, const Case& test_case,
                                             const Inventory& model) {
  const bool by_load = Contains(lab.subject.loads, kOwn);
  Probing probing = ProbingOfShard(test_case, model, by_load);
  if (!lab.subject.compiled) probing.depth = Depth::kFunctions;
  return TraceOnRanks(lab, by_load ? model.state : model.live, test_case.data_seed, probing).map;
}

LayoutOrFault TraceLayout(const Lab& lab, const Case& test_case) {
  const std::shared_ptr<const Inventory> model = lab.admit(test_case);
  if (model == nullptr || model->HasSubclass()) return nullptr;
  // A C++ subject is built in its parts.
  if (lab.subject.compiled) return TraceLoad(lab, test_case, model);
  const Probed probed =
      TraceOnRanks(lab, model->live, test_case.data_seed, ProbingOfShard(test_case, *model, false));
  const bool restructures = ChangesStructureIn(probed, *model);
  const std::optional<Finding> lost =
      probed.map != nullptr ? FindLost(*probed.map, lab.subject.ignore) : std::nullopt;
  if (probed.map != nullptr && !lost) {
    auto layout = std::make_shared<const TracedLayout>(LayoutOf(*probed.map, *model, false));
    return layout->cuts || layout->renames || layout->staged ? layout : nullptr;
  }
  if (lost && restructures && !HasBlanks(*probed.map) && !HasComputed(*probed.map))
    return Faulted(probed, model, Traced::kShard, Verdict::Of(*lost));
  if (lost && restructures && HasComputed(*probed.map) && HasCopies(*probed.map) &&
      ChangesValues(lab, test_case, *model)) {
    return Faulted(probed, model, Traced::kShard,
                   Verdict::Of(Verdict::Outcome::kInconclusive,
                               "the subject's shard changes values as it cuts them; check such a "
                               "load with sc.mapping"));
  }
  const bool has_run = probed.evidence.end == Evidence::End::kFinished;
  if (!has_run || !Contains(lab.subject.loads, kOwn) || model->RenamesKeys() ||
      !(restructures || CutsOnTwoRanks(lab, test_case, *model)))
    return nullptr;
  return TraceLoad(lab, test_case, model);
}

}  // namespace shardcheck
