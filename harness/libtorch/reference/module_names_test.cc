#include "shardcheck/module_names.h"

#include <torch/nn/module.h>

#include "harness/core/base/text.h"
#include "harness/libtorch/reference/test_support.h"

namespace shardcheck {
namespace {

using StateRenamer = std::function<StateDict(const ModuleTree&, const StateDict&)>;

ModuleTree GoldenTree(const nlohmann::json& node) {
  static const std::map<std::string, Wrapper> wrappers = {
      {"checkpoint", Wrapper::kCheckpoint}, {"fsdp", Wrapper::kFsdp},
      {"compile", Wrapper::kCompile},       {"ddp", Wrapper::kDdp},
      {"xla_fsdp", Wrapper::kXlaFsdp},      {"xla_flatten", Wrapper::kXlaFlatten}};
  ModuleTree tree = {node.at("name").get<std::string>()};
  if (node.contains("wrapper")) tree.wrapper = wrappers.at(node["wrapper"].get<std::string>());
  const nlohmann::json flats = node.value("flat_parameters", nlohmann::json());
  for (const auto& flat : flats.items()) {
    for (const nlohmann::json& member : flat.value()) {
      tree.flat_parameters[flat.key()].push_back(
          {member.at("name").get<std::string>(), member.at("shape").get<Shape>(),
           member.at("tied").get<std::vector<std::string>>()});
    }
  }
  for (const nlohmann::json& child : node.value("children", nlohmann::json())) {
    tree.children.push_back(GoldenTree(child));
  }
  return tree;
}

// Each tensor's values are its own, so equal states mean that every name was resolved rightly.
std::vector<std::string> NameDisagreements(const std::string& family, const StateRenamer& rename) {
  Disagreements disagreements;
  for (const GoldenCase& golden : GoldenCases(family)) {
    const ModuleTree tree = GoldenTree(golden.facts.at("tree"));
    const StateDict plain = Under(golden.tensors, "plain");
    EXPECT_THAT(plain, Not(IsEmpty()));
    for (const char* view : {"live", "saved"}) {
      disagreements.Compare(golden, plain, rename(tree, Under(golden.tensors, view)));
    }
  }
  return disagreements.found();
}

void EditEveryModule(ModuleTree& tree, const std::function<void(ModuleTree&)>& edit) {
  edit(tree);
  for (ModuleTree& child : tree.children) EditEveryModule(child, edit);
}

// Two linear layers in one FSDP1 unit, the second tied to the first.
ModuleTree FlatTree() {
  const std::vector<FlatMember> members = {{"a.weight", {2, 3}, {"b.weight"}}, {"a.bias", {2}}};
  const ModuleTree inner = {
      "_fsdp_wrapped_module", Wrapper::kNone, {{"_flat_param", members}}, {{"a"}, {"b"}}};
  return {"", Wrapper::kFsdp, {}, {inner}};
}

TEST(CanonicalState, UndoesTorchsWrappers) {
  EXPECT_THAT(NameDisagreements("names", CanonicalState), IsEmpty());
}

TEST(CanonicalState, UndoesXlasWrappers) {
  EXPECT_THAT(NameDisagreements("xla", CanonicalState), IsEmpty());
}

TEST(CanonicalState, GoldensCatchStrippingOfText) {
  const auto strip = [](const ModuleTree&, const StateDict& state) {
    StateDict stripped;
    for (const auto& [name, tensor] : state) {
      std::vector<std::string> segments = Split(name, '.');
      std::erase(segments, "module");
      stripped[Join(segments, ".")] = tensor;
    }
    return stripped;
  };
  EXPECT_THAT(NameDisagreements("names", strip), Contains(StartsWith("ddp@ lacks 'module.")));
}

TEST(CanonicalState, GoldensCatchFlatMembersInTheWrongOrder) {
  const auto reversed = [](ModuleTree tree, const StateDict& state) {
    EditEveryModule(tree, [](ModuleTree& module) {
      for (auto& [name, members] : module.flat_parameters) std::ranges::reverse(members);
    });
    return CanonicalState(tree, state);
  };
  EXPECT_THAT(NameDisagreements("names", reversed), Contains(StartsWith("fsdp@ has a '")));
  EXPECT_THAT(NameDisagreements("xla", reversed), Contains(StartsWith("flat has a '")));
}

TEST(CanonicalState, RefusesAShardOfAFlatParameterAndTwoNamesForOneKey) {
  const at::Tensor half = Counting({4});
  EXPECT_REFUSED(CanonicalState(FlatTree(), {{"_fsdp_wrapped_module._flat_param", half}}),
                 "'a.weight' of shape [2, 3] does not fit at offset 0 of 4 elements");
  EXPECT_REFUSED(
      CanonicalState(FlatTree(), {{"_fsdp_wrapped_module.a.bias", half}, {"a.bias", half}}),
      "both stand for 'a.bias'");
}

TEST(CanonicalNames, DecodesXlasShardsWithoutTheirMetadata) {
  for (const GoldenCase& golden : GoldenCases("xla")) {
    const ModuleTree listed = GoldenTree(golden.facts.at("tree"));
    ModuleTree bare = listed;
    EditEveryModule(bare, [](ModuleTree& module) {
      if (module.wrapper == Wrapper::kXlaFsdp) module.flat_parameters.clear();
    });
    for (const auto& [key, tensor] : Under(golden.tensors, "saved")) {
      EXPECT_EQ(CanonicalNames(bare, key), CanonicalNames(listed, key));
    }
  }
}

TEST(CanonicalNames, ListsAFlatParametersMembersInOrder) {
  EXPECT_THAT(CanonicalNames(FlatTree(), "_fsdp_wrapped_module._flat_param"),
              ElementsAre("a.weight", "b.weight", "a.bias"));
}

TEST(CanonicalNames, RefusesWhatTheTreeDoesNotHave) {
  EXPECT_REFUSED(CanonicalNames(FlatTree(), "a.c.weight"),
                 "cannot resolve 'a.c.weight': 'a' has no child 'c'");
  EXPECT_REFUSED(CanonicalNames(FlatTree(), "a._flat_param"), "does not list the members");
  EXPECT_REFUSED(CanonicalNames(FlatTree(), "a."), "names no tensor");
  EXPECT_REFUSED(CanonicalNames({"", Wrapper::kDdp, {}, {{"module"}}}, "weight"),
                 "puts 'module.' before every name");
  EXPECT_REFUSED(CanonicalNames({"", Wrapper::kCompile, {}, {{"module"}}}, "module.weight"),
                 "must have one child, named '_orig_mod'");
  EXPECT_REFUSED(CanonicalNames({"", Wrapper::kNone, {{"flat", {{"flat", {1}}}}}}, "flat"),
                 "contains itself");
}

TEST(DescribeModule, TellsAWrapperFromAChildNamedModule) {
  const auto around = [](const char* kind, const std::shared_ptr<torch::nn::Module>& child) {
    auto parent = std::make_shared<torch::nn::Module>(kind);
    parent->register_module("module", child);
    return parent;
  };
  const auto leaf = std::make_shared<torch::nn::Module>("Leaf");
  leaf->register_parameter("weight", Counting({2}));
  const auto model = around("Ddp", around("Block", leaf));
  const std::string name = model->named_parameters().front().key();
  const ModuleTree tree = DescribeModule(*model, [](const auto& module, ModuleTree& node) {
    if (module.name() == "Ddp") node.wrapper = Wrapper::kDdp;
  });
  EXPECT_THAT(CanonicalNames(tree, name), ElementsAre("module.weight"));
  EXPECT_THAT(CanonicalNames(DescribeModule(*model), name), ElementsAre("module.module.weight"));
}

}  // namespace
}  // namespace shardcheck
