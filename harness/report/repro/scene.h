// What the parts of a repro script are written from.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "harness/report/repro/python_text.h"
#include "harness/report/repro/repro.h"

namespace shardcheck {

// What every script needs to know of the ranks and the device.
Blanks BackendBlanks(const ReproContext& context);

struct Scene {
  // Both references must outlive the scene.
  Scene(const ReproContext& context, const Failure& failure);

  // An expression for the module at `path`, while nothing above it is wrapped.
  std::string ModuleAt(const std::string& path) const;
  // One for the module that holds the tensor `key`, and one for the tensor, at a step with
  // `blanks`.
  std::string OwnerOf(const std::string& key, const Blanks& at_step) const;
  std::string TensorAt(const std::string& key, const Blanks& at_step) const;

  const Failure& failure;
  // The run that the script repeats: the failure's own, or its control's.
  const Attempt& attempt;
  const Finding& finding;
  const Inventory& model;
  // The name of each module's class, by path.
  std::map<std::string, std::string> classes;
  // The wrappers that the ranks reported, as a shard step takes them.
  Json seen_stacks;
  // What holds for the whole script. The flag "subject" says that it imports the subject's file.
  Blanks blanks;
};

// "a.b.weight" as "a.b" and "weight".
std::pair<std::string, std::string> SplitKey(const std::string& key);
// "torch.bfloat16".
std::string TorchDType(DType dtype);

// A step, with what its section is filled in with and what follows it.
struct Statement {
  Step step;
  Blanks blanks;
  Lines after;
};
using Program = std::vector<Statement>;

// "rows=3" for each parameter.
Names BuildArguments(const Inventory& model, const Json& params);

// The first `count` steps of the plan's stage at `stage`.
Program ProgramOf(const Scene& scene, size_t stage, size_t count);
Lines WriteStep(const Scene& scene, const Statement& statement);
// The body of a function that runs the program.
Lines WriteProgram(const Scene& scene, const Program& program);

// The blanks of the section "model", which builds the scene's model from torch's own classes.
void DescribePlainModel(const Scene& scene, Blanks& blanks);
// Whether a script spells out the very values of such a checkpoint.
bool IsListedExactly(const State& state);
std::string TensorLiteral(const Tensor& tensor);
// The statements that define `checkpoint`.
Lines WriteCheckpoint(const Scene& scene, Blanks& blanks);

// The stage in which the fault shows, up to and with the assertion.
struct Witness {
  size_t stage;
  // The first rank at fault.
  int rank;
  Program program;
  // The function on_one_device, if the assertion needs it.
  Lines reference;
};
Witness WitnessOf(const Scene& scene);
// The position of the step that did not end as it should, in the stage that ran last.
size_t StepAtFault(const Scene& scene);

// Whether the finding is a mapping's, or about a map. Such a script has values and a stage of its
// own.
bool IsOfMap(const Attempt& attempt);
void DescribeMapping(const Scene& scene, Blanks& blanks);

}  // namespace shardcheck
