#pragma once

// Declares a C++ model to shardcheck. Link shardcheck::subject.

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "shardcheck/check.h"
#include "shardcheck/context.h"
#include "shardcheck/params.h"
#include "shardcheck/state.h"

namespace shardcheck {

// Allows |actual - expected| <= atol + rtol * |expected| under the keys that match a glob.
struct KeyTolerance {
  std::string keys = "*";
  double rtol = 0;
  double atol = 0;
};

// `build`, `state` and `load` are required. Every function may run on several threads in turn, or
// in several processes, so none may rely on data that another rank wrote to memory.
template <typename Model>
struct SubjectOf {
  std::vector<std::pair<std::string, ParamSpace>> params = {};
  // Floating-point dtypes, of which `build` is given one.
  std::vector<at::ScalarType> dtypes = {at::kFloat, at::kBFloat16};
  // Whether `resize` also loads checkpoints of the other dtypes.
  bool changing_dtype = false;

  // Makes one rank's share of the model. The model of a world of one rank says which keys, shapes,
  // dtypes and ties a checkpoint has.
  std::function<Model(const Params&, at::ScalarType, const Context&)> build = {};

  // This rank's parts under the checkpoint's keys, without communicating. They must be views of the
  // tensors that the model computes with, not copies: they are written to before a load or a save.
  // Leave padding out of the view. A part with no shape and no layout is traced through `load`; it
  // may then have any key, and padding.
  std::function<LocalStateDict(Model&)> state = {};

  // Runs on every rank, each with its own full copy of the checkpoint on the CPU.
  std::function<void(Model&, const StateDict& checkpoint, const Context&)> load = {};

  // Runs on every rank, and rank 0 returns the full state. Without it, `save` and `names` do not
  // apply.
  std::function<StateDict(Model&, const Context&)> save = {};

  // The whole tensors that a model with these parameters should hold after the load, in any dtype.
  // By default they are the checkpoint's own, which must then have the model's keys and shapes.
  std::function<StateDict(const Params&, const StateDict& checkpoint)> reference = {};

  // Cases for which it is false are not run. Parameters need to be allowed on one rank to be used.
  std::function<bool(const Params&, int world)> where = {};

  // Whether `load` and `reference` must both throw for a checkpoint of the `saved` parameters.
  std::function<bool(const Params& saved, const Params& model)> refuses = {};

  // The first that matches a key applies. By default, moved values must be equal bit for bit.
  std::vector<KeyTolerance> tolerances = {};

  // For a model that is traced: tensors with the checkpoint's keys, shapes, dtypes and ties, where
  // the model of one rank has others. Their values are not used.
  std::function<StateDict(const Params&, at::ScalarType)> checkpoint = {};
};

namespace internal {

using AnyModel = std::shared_ptr<void>;
using AnySubject = SubjectOf<AnyModel>;

template <typename Model, typename Result, typename... Rest>
std::function<Result(AnyModel&, Rest...)> EraseModel(std::function<Result(Model&, Rest...)> hook) {
  if (!hook) return {};
  return [hook = std::move(hook)](AnyModel& model, Rest... rest) {
    return hook(*static_cast<Model*>(model.get()), rest...);
  };
}

template <typename Model>
AnySubject EraseModel(const SubjectOf<Model>& subject) {
  AnySubject erased = {subject.params, subject.dtypes, subject.changing_dtype};
  if (subject.build) {
    erased.build = [build = subject.build](const Params& params, at::ScalarType dtype,
                                           const Context& context) {
      // Unlike make_shared, this does not need to move the model.
      return AnyModel(new Model(build(params, dtype, context)));
    };
  }
  erased.state = EraseModel(subject.state);
  erased.load = EraseModel(subject.load);
  erased.save = EraseModel(subject.save);
  erased.reference = subject.reference;
  erased.where = subject.where;
  erased.refuses = subject.refuses;
  erased.tolerances = subject.tolerances;
  erased.checkpoint = subject.checkpoint;
  return erased;
}

// Returns true. `declare` is called later, in the processes that run ranks.
bool RegisterSubject(const char* name, AnySubject (*declare)());

}  // namespace internal
}  // namespace shardcheck

// Begins a function that returns a SubjectOf<Model>, and adds it to the program's subjects:
//
//   SHARDCHECK_SUBJECT(linear, Linear) { return {.params = ..., .build = ...}; }
//
// A linker drops a file of a static library that nothing refers to, so put this in the
// executable's own sources or in an object library.
#define SHARDCHECK_SUBJECT(name, ...)                                                            \
  static ::shardcheck::SubjectOf<__VA_ARGS__> ShardcheckDeclare_##name();                        \
  [[maybe_unused]] static const bool shardcheck_registered_##name =                              \
      ::shardcheck::internal::RegisterSubject(                                                   \
          #name, [] { return ::shardcheck::internal::EraseModel(ShardcheckDeclare_##name()); }); \
  static ::shardcheck::SubjectOf<__VA_ARGS__> ShardcheckDeclare_##name()
