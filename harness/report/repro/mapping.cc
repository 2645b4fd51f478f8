// Writes the scripts of mapping.py.in.

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/report/repro/scene.h"

namespace shardcheck {
namespace {

class MappingScript {
 public:
  MappingScript(const Scene& scene, Blanks& blanks)
      : scene_(scene),
        finding_(scene.finding),
        steps_(scene.attempt.plan.stages.back().steps),
        blanks_(blanks) {}

  void Write() {
    DescribeCase();
    std::visit([this](const auto& detail) { blanks_.blocks["body"] = Body(detail); },
               finding_.details.at(0));
    blanks_.blocks["helpers"] = Expand("helpers", blanks_);
    if (blanks_.Has("files")) blanks_.blocks["helpers"].emplace_back("numbers = iter(range(99))");
    blanks_.blocks["helpers"] += Expand("mapped_values", blanks_);
    blanks_.blocks["values"] = {};
    blanks_.blocks["stages"] = Expand("mapped_stage", blanks_);
    blanks_.values["launches"] =
        fmt::format("launch(ranks, range({}), folder)", blanks_.values["world"]);
  }

 private:
  const Step* FindStep(Op op) const {
    const auto found = std::ranges::find(steps_, op, &Step::op);
    return found != steps_.end() ? &*found : nullptr;
  }

  void DescribeCase() {
    const Step* into = FindStep(Op::kInto);
    const Json& built = (into != nullptr ? into : FindStep(Op::kBuild))->arguments;
    const Step* keep = FindStep(Op::kKeepObjects);
    const Step* poison = FindStep(Op::kPoison);
    const Step* shard = FindStep(Op::kShard);
    const Names kept = keep != nullptr ? keep->arguments.at("keys").get<Names>() : Names();
    blanks_.Set("keeps_some", !kept.empty());
    blanks_.Set("mapping", into != nullptr);
    blanks_.Set("by_shard", scene_.attempt.traced == Traced::kShard);
    blanks_.Set("files", scene_.attempt.traced == Traced::kFiles);
    blanks_.Set("own_shard", shard != nullptr && shard->arguments.at("stacks").is_null());
    blanks_.Set("casts", !scene_.failure.smallest.model.dtype.empty());
    blanks_.Set("runs", FindStep(Op::kDestinationOutputs) != nullptr);
    blanks_.Set("quantised",
                std::ranges::any_of(scene_.model.state.holdings(), [](const Holding& entry) {
                  return Info(entry.dtype).size_bytes == 1;
                }));
    blanks_.Set("container", scene_.model.root_is_container);
    blanks_.Set("golden", false);
    blanks_.Set("fsdp1", false);
    blanks_.values.insert(
        {{"params", Join(BuildArguments(scene_.model, built.at("params")), ", ")},
         {"torch_dtype",
          "torch." + (built.at("dtype").is_null() ? "float32" : built["dtype"].get<std::string>())},
         {"kept", PythonLiteral(kept)},
         {"keeps",
          PythonLiteral(poison != nullptr ? poison->arguments.value("spared", Json::array())
                                          : Json::array())},
         {"world", std::to_string(scene_.attempt.plan.stages.back().world)},
         {"witness", std::to_string(finding_.ranks.empty() ? 0 : finding_.ranks[0])},
         {"error_type", Dump(finding_.error_type)}});
  }

  // The steps before the one with `label`, which is that destination's second load if `again`.
  Lines StepsBefore(const std::string& label, bool again) {
    Lines lines;
    if (label != "into") lines = Expand("mapped:into", blanks_);
    if (again) lines += Expand("mapped:first_load", blanks_);
    if (label != "into" && label != "load") lines += Expand("mapped:load", blanks_);
    return lines;
  }

  Lines StepsThrough(const std::string& label, bool again) {
    Lines lines = StepsBefore(label, again);
    return lines += Expand("mapped:" + label, blanks_);
  }

  // Has the last load get its keys in the order that the ranks got them in.
  void Reorder() {
    const auto reordered =
        std::ranges::find_if(steps_, [](auto& step) { return step.arguments.contains("order"); });
    if (reordered == steps_.end()) return;
    const int64_t order = reordered->arguments["order"];
    blanks_.Set("reorders");
    blanks_.values["order"] = "reversed";
    if (order > 0)
      blanks_.values["order"] = fmt::format(
          "(lambda keys: (keys := [*keys], random.Random({}).shuffle(keys))[0])", order);
  }

  bool LoadsAgain(size_t steps) const {
    return std::any_of(steps_.begin(), steps_.begin() + static_cast<int64_t>(steps),
                       [](const Step& step) { return step.arguments.value("again", false); });
  }

  // Those of the steps from `begin` to `end` that concern the trainer and its engine.
  Lines SyncSteps(size_t begin, size_t end) {
    Lines lines;
    const Json& trainer = FindStep(Op::kTrainer)->arguments;
    blanks_.Set("own_update", trainer.at("own_update").get<bool>());
    blanks_.values["untrained"] = PythonLiteral(trainer.at("untrained"));
    if (begin == 0) lines = StepsThrough("load", false);
    for (size_t i = begin; i < end; ++i) {
      if (steps_[i].op == Op::kUpdateTrainer)
        blanks_.values["number"] = Dump(steps_[i - 1].arguments.at("number"));
      if (steps_[i].op == Op::kTrainer || steps_[i].op == Op::kUpdateTrainer ||
          steps_[i].op == Op::kSync)
        lines += Expand("mapped:" + Label(steps_[i]), blanks_);
    }
    return lines;
  }

  Lines AfterSync(const MapFault& fault) {
    size_t end = 0;
    for (int syncs = 0; syncs < fault.syncs; ++end) syncs += steps_.at(end).op == Op::kSync ? 1 : 0;
    blanks_.blocks["steps"] = SyncSteps(0, end);
    return Expand("mapped:after_sync", blanks_);
  }

  Lines Body(const Whereabouts& /*where*/) {
    const size_t at = StepAtFault(scene_);
    blanks_.Set("hangs", finding_.kind() == Kind::kHang);
    if (Contains({"trainer", "update", "sync"}, finding_.step)) {
      blanks_.blocks["step"] = SyncSteps(at, at + 1);
      Lines lines = SyncSteps(0, at);
      return lines += Expand(Name(finding_.code), blanks_);
    }
    const bool again = LoadsAgain(at + 1);
    if (again) Reorder();
    const std::string label =
        Contains({"into", "declares", "save", "outputs"}, finding_.step) ? finding_.step : "load";
    blanks_.blocks["step"] = Expand("mapped:" + label, blanks_);
    Lines lines = StepsBefore(label, again);
    return lines += Expand(Name(finding_.code), blanks_);
  }

  Lines Compared(const std::string& key, Tolerance tolerance) {
    const bool of_outputs = finding_.step == "outputs";
    blanks_.blocks["steps"] = StepsThrough(finding_.step, of_outputs && LoadsAgain(steps_.size()));
    blanks_.values.insert({{"key", Dump(key)},
                           {"rtol", fmt::format("{:g}", tolerance.rtol)},
                           {"atol", fmt::format("{:g}", tolerance.atol)}});
    blanks_.Set("compares_outputs", of_outputs);
    if (!of_outputs) {
      const TraceMap& map = *scene_.attempt.map;
      const auto source = std::ranges::find(map.sources, key, &SourceTensor::key);
      const bool is_held =
          source != map.sources.end() && !map.holders[source - map.sources.begin()].empty();
      blanks_.values["held_dtype"] =
          is_held && tolerance.exact()
              ? TorchDType(map.tensors[map.holders[source - map.sources.begin()][0]].held.dtype)
              : "torch.float64";
      return Expand("mapped:way_back", blanks_);
    }
    // The script's weights are others, and so is its largest output.
    const Holding* want = scene_.attempt.reference().ranks[0].reports.at(finding_.what).Find(key);
    double largest = 0;
    for (int64_t i = 0; want != nullptr && want->local && i < want->local->size(); ++i)
      largest = std::max(largest, std::abs(want->local->At(i)));
    blanks_.Set("tight", tolerance.rtol == 0 && tolerance.atol > 0 && largest > 0);
    blanks_.values["share"] = fmt::format("{:.2g}", tolerance.atol / largest);
    return Expand("mapped:wrong_outputs", blanks_);
  }

  Lines Body(const WrongValues& wrong) { return Compared(wrong.key, wrong.tolerance); }
  Lines Body(const BadShards& bad) { return Compared(bad.key, {}); }

  Lines Body(const WrongHolding& wrong) {
    blanks_.Set("wrong_dtype", wrong.code == Code::kWrongDType);
    return Compared(wrong.expected.key, {});
  }

  Lines Body(const WrongKeys& wrong) {
    blanks_.Set("unexpected", wrong.missing.empty());
    return Compared(wrong.missing.empty() ? wrong.unexpected.at(0) : wrong.missing[0], {0, 1});
  }

  Lines WrongScale(const MapFault& fault) {
    const Landing& scale = fault.landings.at(1);
    Names sources = {fault.landings[0].source.key};
    if (!scale.source.key.empty()) sources.push_back(scale.source.key);
    const auto factor = [](const char* dict, const ElementOf& element, int power) {
      return fmt::format("{}[{}][{}]{}", dict, Dump(element.key), element.position,
                         power == 1 ? "" : " ** -1");
    };
    blanks_.Set("ramp", scale.source.key.empty());
    blanks_.values.insert(
        {{"sources", PythonLiteral(sources)},
         {"held_scale",
          scale.held.key.empty() ? "1" : factor("held", scale.held, fault.powers.first)},
         {"sent_scale", scale.source.key.empty()
                            ? ""
                            : " * " + factor("sent", scale.source, fault.powers.second)},
         {"share", fmt::format("{:g}", fault.slack.first)},
         {"steps", fmt::format("{:g}", fault.slack.second)}});
    return Expand("mapped:wrong_scale", blanks_);
  }

  Lines Landings(const MapFault& fault) {
    constexpr size_t kLandingsMax = 4;
    blanks_.Set("recorded", finding_.code == Code::kMapChanged);
    const bool transforms = finding_.code == Code::kMapChanged ||
                            std::ranges::any_of(fault.landings, [](const Landing& one) {
                              return one.scale != 1 || one.shift != 0;
                            });
    blanks_.Set("transforms", transforms);
    Lines& lines = blanks_.blocks["landings"];
    for (const Landing& one : fault.landings) {
      if (one.source.key.empty() || lines.size() == kLandingsMax) continue;
      const std::string value =
          transforms && one.is_linear
              ? fmt::format(", lambda x: {:g} * x + {:g}", one.scale, one.shift)
              : "";
      lines.push_back(fmt::format(
          "held {}= holds(ctx, {}, {}, {}, {}, {}{})", lines.empty() ? "" : "&", one.rank,
          Dump(one.held.key), one.held.position, Dump(one.source.key), one.source.position, value));
    }
    return Expand(lines.empty() ? "mapped:tensor_added" : "mapped:irregular", blanks_);
  }

  Lines BeliedClaim(const MapFault& fault, const DeclaredPart& part) {
    const bool holds_another = !fault.landings[0].source.key.empty();
    blanks_.Set("holds_another", holds_another);
    blanks_.Set("holds_none", !holds_another && fault.landings.size() > 1);
    const ElementOf& source = fault.landings[holds_another ? 0 : fault.landings.size() - 1].source;
    blanks_.values["source_key"] = Dump(source.key);
    blanks_.values["index"] = std::to_string(source.position);
    blanks_.values["part"] = PythonLiteral(Json::array({part.key, part.source, part.offsets}));
    blanks_.blocks["steps"] = StepsThrough("declares", false);
    return Expand("mapped:not_as_declared", blanks_);
  }

  Lines Body(const MapFault& fault) {
    const Landing& first = fault.landings.at(0);
    const MappedTensor* tensor = scene_.attempt.map->Find(first.rank, first.held.key);
    blanks_.values["witness"] = std::to_string(first.rank);
    blanks_.values.insert(
        {{"key", Dump(first.held.key)},
         {"position", std::to_string(first.held.position)},
         {"source_key", Dump(first.source.key)},
         {"index", std::to_string(first.source.position)},
         {"held_dtype", tensor != nullptr ? TorchDType(tensor->held.dtype) : ""}});
    const Code code = finding_.code;
    blanks_.Set("poisons", code == Code::kUnwritten && tensor->Count(Fate::kUnwritten) > 0);
    blanks_.Set("zeros", code == Code::kUnwritten && tensor->Count(Fate::kZero) == tensor->size());
    if (code == Code::kWrongScale) return WrongScale(fault);
    if (fault.declared) return BeliedClaim(fault, *fault.declared);
    if (fault.syncs > 0) return AfterSync(fault);
    if (code == Code::kStaleAfterReload || code == Code::kDependsOnKeyOrder) {
      if (code == Code::kDependsOnKeyOrder) Reorder();
      blanks_.blocks["steps"] = StepsThrough("load", code == Code::kStaleAfterReload);
      return Expand("mapped:reload", blanks_);
    }
    const std::string section = fmt::format("mapped:{}", Name(code));
    return HasSection(section) ? Expand(section, blanks_) : Landings(fault);
  }

  // No other detail is of a mapping.
  Lines Body(const auto& /*detail*/) { throw std::logic_error("a mapping has no such finding"); }

  const Scene& scene_;
  const Finding& finding_;
  const Steps& steps_;
  Blanks& blanks_;
};

}  // namespace

bool IsOfMap(const Attempt& attempt) {
  const Steps& steps = attempt.plan.stages.back().steps;
  return attempt.map != nullptr || std::ranges::find(steps, Op::kInto, &Step::op) != steps.end();
}

void DescribeMapping(const Scene& scene, Blanks& blanks) { MappingScript(scene, blanks).Write(); }

}  // namespace shardcheck
