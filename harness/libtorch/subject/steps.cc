#include "harness/libtorch/subject/steps.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>

#include "harness/libtorch/reference/check_layout.h"
#include "harness/libtorch/reference/convert.h"
#include "harness/libtorch/reference/require.h"
#include "harness/libtorch/subject/catalog.h"
#include "harness/libtorch/world/failure_sink.h"
#include "harness/protocol/names.h"
#include "shardcheck/sharding.h"

namespace shardcheck::internal {
namespace {

// Tied keys share storage, as they do in a checkpoint that torch.load returns.
// A trace sends several checkpoints, each under a prefix.
StateDict DecodeSource(const Message& request, const std::string& prefix) {
  StateDict source;
  for (const Json& entry : request.fields.at("source")) {
    const std::string key = entry.at("key");
    if (!key.starts_with(prefix)) continue;
    at::Tensor& tensor = source[key.substr(prefix.size())];
    if (entry.contains("same_as")) {
      tensor = source.at(entry.at("same_as").get<std::string>().substr(prefix.size())).alias();
      continue;
    }
    const DType dtype = ParseDType(entry.at("dtype").get_ref<const std::string&>()).value();
    tensor = at::empty(entry.at("shape").get<Shape>(), ToTorch(dtype));
    request.blob.copy(static_cast<char*>(tensor.data_ptr()), tensor.nbytes(), entry.at("offset"));
  }
  return source;
}

// The driver trusts a mesh to be one. Whether the parts fit together is the judge's to say.
std::vector<Holding> HoldAll(const LocalStateDict& parts, Role role, bool values) {
  std::vector<Holding> holdings;
  for (const auto& [key, part] : parts) {
    try {
      Holding& holding = holdings.emplace_back(Hold(key, part, values));
      holding.role = role;
      if (!ByteCount(holding.dtype, part.shape)) Refuse(Describe(part.shape), " is not a shape");
      if (const auto* mesh = std::get_if<OnMesh>(&part.layout)) CheckLayout(*mesh, part.shape);
    } catch (const std::invalid_argument& error) {
      Refuse("'", key, "': ", error.what());
    }
  }
  return holdings;
}

LocalStateDict AsWholes(const StateDict& state) {
  LocalStateDict parts;
  for (const auto& [key, tensor] : state) {
    parts[key] = {tensor, tensor.defined() ? tensor.sizes().vec() : Shape(), Whole{}};
  }
  return parts;
}

StateDict WholesLike(const LocalStateDict& parts) {
  const Report report(HoldAll(parts, Role::kParameter, false));
  const std::vector<size_t> ties = report.Ties();
  StateDict wholes;
  for (size_t i = 0; i < ties.size(); ++i) {
    const Holding& holding = report.holdings()[i];
    wholes[holding.key] = ties[i] == i ? at::zeros(holding.shape, ToTorch(holding.dtype))
                                       : wholes.at(report.holdings()[ties[i]].key);
  }
  return wholes;
}

// What a strict load_state_dict does.
void CopyStrictly(const StateDict& state, StateDict& wholes) {
  for (const auto& [key, tensor] : state) {
    Require(wholes.contains(key), "the model has no key '", key, "'");
  }
  for (auto& [key, whole] : wholes) {
    Require(state.contains(key), "there is no tensor for '", key, "'");
    const at::Tensor& tensor = state.at(key);
    RequireValues(tensor, key.c_str());
    Require(tensor.sizes() == whole.sizes(), "'", key, "' has shape ", tensor.sizes(),
            ", but the model's has ", whole.sizes());
    whole.copy_(tensor.detach());
  }
}

int PlaceInProcess(RankKind kind, const Context& context) {
  return kind == RankKind::kReal ? 0 : context.rank;
}

// One rank's part in one case.
class Performer {
 public:
  Performer(const AnySubject& subject, const Message& request, RankKind kind,
            const Context& context, Reporter& reporter)
      : subject_(subject),
        request_(request),
        single_device_(kind == RankKind::kSingleDevice),
        place_(PlaceInProcess(kind, context)),
        context_(context),
        reporter_(reporter) {}

  void Perform(const std::string& step, const Json& arguments) {
    using Step = void (Performer::*)(const Json&);
    static const std::map<std::string, Step> steps = {
        {"admit", &Performer::Admit},     {"declare", &Performer::Declare},
        {"build", &Performer::Build},     {"describe", &Performer::Describe},
        {"poison", &Performer::Poison},   {"fill", &Performer::Fill},
        {"observe", &Performer::Observe}, {"load", &Performer::Load},
        {"save", &Performer::Save},       {"prepare:pass", &Performer::Pass}};
    // The model is built in its parts, which leaves nothing to shard.
    if (step == "shard" || step == "materialize") return;
    Require(steps.contains(step), "a C++ subject cannot perform the step '", step, "'");
    (this->*steps.at(step))(arguments);
  }

 private:
  LocalStateDict OwnParts() {
    LocalStateDict parts = subject_.state(model_);
    for (auto& [key, part] : parts) {
      if (part.shape.empty() && std::holds_alternative<Whole>(part.layout) && part.local.defined())
        part.shape = part.local.sizes().vec();
    }
    return parts;
  }

  LocalStateDict Parts() { return single_device_ ? AsWholes(wholes_) : OwnParts(); }

  void Pass(const Json& arguments) { pass_ = Dump(arguments.at("number")) + "/"; }

  void Report(std::string_view name, const std::vector<Holding>& holdings,
              std::string_view facts_json = "{}") const {
    reporter_.Note(&Journal::AddReport, place_, name, holdings, facts_json);
  }

  void Admit(const Json& arguments) {
    const Params params = DecodeParams(arguments.at("params"));
    Report("admission", {},
           Dump({{"admitted", subject_.where(params, arguments.value("world", 1))}}));
  }

  void Declare(const Json& arguments) {
    const bool refuses =
        subject_.refuses && subject_.refuses(DecodeParams(arguments.at("saved_params")),
                                             DecodeParams(arguments.at("params")));
    Report("declaration", {}, Dump({{"refuses", refuses}}));
  }

  void Build(const Json& arguments) {
    // A golden of a Python subject may leave the dtype as built.
    const Json& name = arguments.at("dtype");
    const at::ScalarType dtype = name.is_null()
                                     ? subject_.dtypes.front()
                                     : ToTorch(ParseDType(name.get<std::string>()).value());
    params_ = DecodeParams(arguments.at("params"));
    model_ = subject_.build(params_, dtype, context_);
    if (!single_device_) return;
    wholes_ = WholesLike(subject_.checkpoint ? AsWholes(subject_.checkpoint(params_, dtype))
                                             : OwnParts());
  }

  void Describe(const Json& /*arguments*/) {
    const Json root = {{"path", ""}, {"identity", 0}, {"container", false}};
    Report("live", HoldAll(Parts(), Role::kParameter, false),
           Dump({{"modules", Json::array({root})}}));
    Report("state", HoldAll(Parts(), Role::kEntry, false));
  }

  void Poison(const Json& arguments) {
    const int poison =
        arguments.at("base").get<int>() + context_.rank % arguments.at("period").get<int>();
    const LocalStateDict parts = Parts();
    // Only in this mode can both parameters and inference tensors be written to.
    const c10::InferenceMode writable;
    for (const auto& [key, part] : parts) {
      part.local.fill_(part.local.scalar_type() == at::kBool ? 0 : poison);
    }
  }

  // Writes the source into the live tensors. A part that does not fit is left to the judge.
  void Fill(const Json& /*arguments*/) {
    const StateDict source = DecodeSource(request_, pass_);
    const LocalStateDict parts = Parts();
    const c10::InferenceMode writable;
    for (const auto& [key, part] : parts) {
      if (!source.contains(key) || source.at(key).sizes() != at::IntArrayRef(part.shape)) continue;
      if (!OwnedRegion(LayoutOf(part), part.shape, {})) continue;
      at::Tensor values = source.at(key);
      if (const auto* mesh = std::get_if<OnMesh>(&part.layout)) {
        values = Distribute(values, *mesh).local;
      } else if (const auto* cut = std::get_if<Segments>(&part.layout)) {
        values = Distribute(values, *cut).local;
      }
      if (values.sizes() == part.local.sizes()) part.local.copy_(values);
    }
  }

  void Observe(const Json& arguments) {
    const LocalStateDict parts = Parts();
    std::vector<Holding> holdings = HoldAll(parts, Role::kParameter, arguments.at("values"));
    for (Holding& holding : holdings) {
      const c10::Device device = parts.at(holding.key).local.device();
      if (!holding.meta && device != context_.device) holding.away = device.str();
    }
    Report(arguments.at("name").get<std::string>(), holdings, R"({"stacks":[]})");
  }

  void Load(const Json& arguments) {
    const StateDict source = DecodeSource(request_, pass_);
    const auto& route = arguments.at("route").get_ref<const std::string&>();
    if (route == kOwn) return subject_.load(model_, source, context_);
    CopyStrictly(route == "reference" ? subject_.reference(params_, source) : source, wholes_);
  }

  void Save(const Json& arguments) {
    const StateDict state = single_device_ ? wholes_ : subject_.save(model_, context_);
    if (context_.rank != 0) return;
    Report("saved", HoldAll(AsWholes(state), Role::kEntry, arguments.at("values")));
  }

  const AnySubject& subject_;
  const Message& request_;
  const bool single_device_;
  const int place_;
  const Context& context_;
  Reporter& reporter_;
  Params params_{{}};
  AnyModel model_;
  StateDict wholes_;
  std::string pass_;
};

}  // namespace

void PerformSteps(const AnySubject& subject, const Message& request, RankKind kind,
                  const Context& context, Reporter& reporter) {
  // A failed assertion does not throw, so it ends the rank after its step.
  std::optional<std::string> failure;
  auto outer = std::exchange(fail_this_rank, [&](const Thrown& thrown) {
    if (!failure) failure = thrown.text;
  });
  const auto restore = c10::make_scope_exit([&] { fail_this_rank = std::move(outer); });
  const auto perform = [&] {
    Performer performer(subject, request, kind, context, reporter);
    for (const Json& step : request.fields.at("steps")) {
      const auto& name = step.at(0).get_ref<const std::string&>();
      reporter.Note(&Journal::AddStep, PlaceInProcess(kind, context), name);
      // The driver keeps a real rank's deadline for each step.
      if (kind == RankKind::kReal) reporter.Send();
      performer.Perform(name, step.at(1));
      if (failure) return;
    }
  };
  with_rank_assertions != nullptr ? with_rank_assertions(perform) : perform();
  if (failure) throw FailedAssertion(*failure);
}

}  // namespace shardcheck::internal
