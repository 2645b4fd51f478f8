// Ranks without processes, for tests of the search.
#pragma once

#include <algorithm>
#include <functional>

#include "harness/core/tensor/values.h"
#include "harness/protocol/executor.h"
#include "tests/unit/samples.h"

namespace shardcheck {

// What a script is told of a load.
struct ScriptedLoad {
  // kSingleDevice for one device.
  int world = 0;
  int rows = 0;
  std::string route;
  Stacks stacks;
  bool control = false;
  // How many requests these processes have had before.
  int earlier_requests = 0;

  bool on_ranks() const { return world != kSingleDevice; }
};

// What the last rank does in a load.
struct Mishap {
  enum class What : uint8_t { kNothing, kSkips, kDoubles, kRaises, kCrashes, kHangs, kOutlasts };

  What what = What::kNothing;
  std::string error_text = "no bias";
};

// Performs steps on a model with one parameter, "w", which has `rows` elements and is cut as
// torch.chunk cuts. The script decides what goes wrong.
class ScriptedExecutor : public Executor {
 public:
  using Script = std::function<Mishap(const ScriptedLoad&)>;

  Evidence Perform(const std::string& /*subject*/, int world, const Steps& steps,
                   const State& source, bool fresh) override {
    int& requests = requests_[world];
    if (fresh) requests = 0;
    if (world != kSingleDevice && requests == 0) ++worlds_started;
    Evidence evidence = {.ranks = std::vector<RankRecord>(std::max(world, 1)),
                         .fresh = requests == 0};
    ScriptedLoad load = {.world = world, .earlier_requests = requests++};
    std::vector<Values> held(evidence.ranks.size());
    for (const Step& step : steps) {
      for (RankRecord& record : evidence.ranks) {
        record.step = Label(step);
        ++record.steps_begun;
      }
      if (!PerformStep(step, source, load, held, evidence)) {
        requests = 0;
        return evidence;
      }
    }
    for (RankRecord& record : evidence.ranks) record.ending = Ending::kFinished;
    evidence.survived = true;
    return evidence;
  }

  void Reset() override { requests_.clear(); }
  std::optional<std::string> Lacks(const std::string& capability) override {
    return Contains(lacking, capability) ? std::optional<std::string>("scripted") : std::nullopt;
  }
  bool HasValues() const override { return has_values; }
  std::optional<fs::path> CaseFolder() override { return std::nullopt; }

  Script script = [](const ScriptedLoad&) { return Mishap(); };
  // What a subject's own load is seen to do.
  std::optional<HookTrace> trace;
  Names lacking;
  bool has_values = true;
  int worlds_started = 0;

 private:
  static Values Chunk(const Values& whole, size_t rank, size_t ranks) {
    const size_t size = (whole.size() + ranks - 1) / ranks;
    const auto at = [&](size_t index) {
      return whole.begin() + static_cast<int64_t>(std::min(index, whole.size()));
    };
    return {at(rank * size), at((rank + 1) * size)};
  }

  static Report Observe(const ScriptedLoad& load, int rank, const Values& values) {
    Holding holding = ParameterOf("w", VectorOf(values));
    holding.shape = {load.rows};
    if (load.on_ranks()) holding.layout = RowShard(rank, load.world);
    const Json root = {{"path", ""}, {"identity", 0}, {"container", false}};
    return Report({holding},
                  {{"stacks", EncodeStacks(load.stacks)}, {"modules", Json::array({root})}});
  }

  // Returns whether the ranks go on.
  bool PerformStep(const Step& step, const State& source, ScriptedLoad& load,
                   std::vector<Values>& held, Evidence& evidence) const {
    const Json& arguments = step.arguments;
    const auto hold = [&](const Values& whole) {
      for (size_t rank = 0; rank < held.size(); ++rank)
        held[rank] = Chunk(whole, rank, held.size());
    };
    if (step.op == Op::kBuild) {
      load.rows = arguments.at("params").at("rows");
      hold(Values(load.rows));
    }
    if (step.op == Op::kSimplify) load.control = true;
    if (step.op == Op::kShard) load.stacks = DecodeStacks(arguments.at("stacks"));
    if (step.op == Op::kPoison) hold(Values(load.rows, arguments.at("base").get<double>()));
    for (int rank = 0; rank < std::ssize(held); ++rank) {
      auto& reports = evidence.ranks[rank].reports;
      if (step.op == Op::kDescribe)
        reports["live"] = reports["state"] = Observe(load, rank, held[rank]);
      if (step.op == Op::kObserve) reports[arguments.at("name")] = Observe(load, rank, held[rank]);
    }
    if (step.op != Op::kLoad || arguments.contains("other")) return true;

    load.route = arguments.at("route");
    for (RankRecord& record : evidence.ranks) {
      if (load.route != kOwn || !trace) continue;
      (record.hooks["load"] = *trace).passed = Report({HoldWhole("w", source.at(0).tensor)});
    }
    const Mishap mishap = script(load);
    const Values before = held.back();
    if (has_values) hold(ValuesOf(source.at(0).tensor));
    if (mishap.what == Mishap::What::kSkips) held.back() = before;
    for (double& value : held.back()) value *= mishap.what == Mishap::What::kDoubles ? 2 : 1;
    if (mishap.what >= Mishap::What::kRaises) EndBy(mishap, evidence);
    return mishap.what < Mishap::What::kRaises;
  }

  // The other ranks wait in a barrier.
  static void EndBy(const Mishap& mishap, Evidence& evidence) {
    const int world = static_cast<int>(evidence.ranks.size());
    for (int rank = 0; rank + 1 < world; ++rank)
      evidence.ranks[rank].calls = {CallAmong(world, "barrier")};
    RankRecord& last = evidence.ranks.back();
    if (mishap.what == Mishap::What::kOutlasts) {
      evidence.end = Evidence::End::kTimeout;
    } else if (mishap.what == Mishap::What::kHangs) {
      evidence.end = Evidence::End::kDeadlock;
      last.ending = Ending::kFinished;
    } else {
      const bool raises = mishap.what == Mishap::What::kRaises;
      evidence.end = Evidence::End::kFailed;
      last.ending = raises ? Ending::kRaised : Ending::kCrashed;
      last.error_type = raises ? "KeyError" : "SIGSEGV";
      last.error_text = raises ? mishap.error_text : "";
    }
  }

  // By world size.
  std::map<int, int> requests_;
};

// A subject that the scripted executor can perform.
inline Subject ScriptedSubject() {
  return {.name = "vector", .params = {{"rows", Space(1, 12)}}, .loads = {"state_dict", "full"}};
}

// A script under which `what` happens on ranks whenever `when` holds.
inline ScriptedExecutor::Script OnRanks(Mishap::What what,
                                        const std::function<bool(const ScriptedLoad&)>& when) {
  return [=](const ScriptedLoad& load) {
    return load.on_ranks() && when(load) ? Mishap{what} : Mishap();
  };
}

}  // namespace shardcheck
