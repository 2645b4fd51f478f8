#include "harness/checkpoint/formats/state_walker.h"

#include <algorithm>
#include <set>

#include "harness/checkpoint/formats/bounds.h"

namespace shardcheck {
namespace {

// Unlike Dotted, it keeps an empty key apart from its parent.
std::string Child(const std::string& key, std::string_view part) {
  return key.empty() ? std::string(part) : fmt::format("{}.{}", key, part);
}

// TorchScript's classes are in the module __torch__.
bool IsModule(Pickled value) {
  return value.is(Pickled::Type::kObject) && (value.Find("_modules").is(Pickled::Type::kDict) ||
                                              value.Name().starts_with("__torch__."));
}

// torch.fx pickles a module as a call that is given its attributes.
std::optional<Pickled> AttributesInArguments(Pickled object) {
  const Pickled arguments = object.Arguments();
  if (arguments.size() == 0 || !arguments[0].is(Pickled::Type::kDict) ||
      !arguments[0].Find("_modules").is(Pickled::Type::kDict)) {
    return std::nullopt;
  }
  return arguments[0];
}

bool IsNumberArray(Pickled value) {
  const std::optional<PickledArray> array = AsPickledArray(value);
  return array && array->holds_numbers();
}

[[noreturn]] void RefuseNesting() {
  throw BadInput(fmt::format("its objects nest over {} deep", kNestingMax));
}

}  // namespace

StateWalker::StateWalker(const TorchFile& file, const ReadOptions& options)
    : file_(file),
      options_(options),
      speller_(file.pickle()),
      arrays_(file.name()),
      holds_(file.pickle().id_limit()),
      key_bytes_left_(256 * file.pickle().size_bytes() + (1 << 20)) {}

StateWalker::Holds StateWalker::Classify(Pickled value, int depth) {
  using Type = Pickled::Type;
  if (value.type() < Type::kTuple || value.is(Type::kGlobal)) return Holds::kScalars;
  if (value.is(Type::kPersistentId) || AsTensorCall(value)) return Holds::kTensor;
  if (holds_[value.id()] != Holds::kUnknown) return holds_[value.id()];
  if (depth > kNestingMax) RefuseNesting();
  if (IsNumberArray(value)) return Holds::kTensor;
  // A cycle back to here adds nothing.
  Holds holds = holds_[value.id()] = Holds::kScalars;
  const auto include = [&](Pickled part) { holds = std::max(holds, Classify(part, depth + 1)); };
  if (value.is(Type::kObject)) {
    for (const Pickled part : {value.Arguments(), value.State(), value.Pairs(), value.Appended()}) {
      include(part);
    }
    if (holds == Holds::kDict && value.Pairs().is_none()) holds = Holds::kScalars;
    // A module without state, such as an activation, has no key in a state dict.
    if (IsModule(value)) holds = Holds::kTensor;
  } else if (value.is(Type::kDict)) {
    holds = Holds::kDict;
    for (size_t i = 0; i < value.size(); ++i) include(value.Value(i));
  } else {
    for (size_t i = 0; i < value.size(); ++i) include(value[i]);
  }
  return holds_[value.id()] = holds;
}

void StateWalker::Walk(const std::string& key, Pickled value,
                       const std::function<void(Leaf)>& visit) {
  visit_ = &visit;
  Descend(key, value, Standing::kState);
}

void StateWalker::Descend(const std::string& key, Pickled value, Standing standing) {
  constexpr int64_t kBytesPerKey = 64;
  key_bytes_left_ -= kBytesPerKey + std::ssize(key);
  if (key_bytes_left_ < 0) throw BadInput("its pickle expands to far more keys than its size");
  if (open_.size() > kNestingMax) RefuseNesting();
  if (Classify(value, 0) == Holds::kScalars || value.is(Pickled::Type::kPersistentId) ||
      IsNumberArray(value)) {
    return (*visit_)({key, value, standing});
  }
  // What a cycle leads back to is already being listed.
  if (std::find(open_.begin(), open_.end(), value.id()) != open_.end()) {
    return (*visit_)({key, value, standing, true});
  }
  open_.push_back(value.id());
  if (const std::optional<TensorCall> call = AsTensorCall(value)) {
    DescendTensor(key, value, *call, standing);
  } else if (value.is(Pickled::Type::kObject)) {
    DescendObject(key, value, standing);
  } else {
    DescendItems(key, value, standing);
  }
  open_.pop_back();
}

void StateWalker::DescendItems(const std::string& key, Pickled container, Standing standing) {
  for (size_t i = 0; i < container.size(); ++i) {
    if (!container.is(Pickled::Type::kDict)) {
      Descend(Child(key, std::to_string(i)), container[i], standing);
    } else if (container.Key(i).is(Pickled::Type::kText)) {
      Descend(Child(key, container.Key(i).Text()), container.Value(i), standing);
    } else {
      const auto spelt = speller_.Spell(container.Key(i));
      const auto* literal = std::get_if<Literal>(&spelt);
      const std::string part = literal != nullptr ? literal->text : fmt::format("<key {}>", i);
      Descend(Child(key, part), container.Value(i), standing);
    }
  }
}

void StateWalker::DescendAttributes(const std::string& key, Pickled state, Standing standing) {
  const auto is_attributes = [](Pickled part) {
    return part.is_none() || part.is(Pickled::Type::kDict);
  };
  if (state.is(Pickled::Type::kTuple) && state.size() == 2 && is_attributes(state[0]) &&
      is_attributes(state[1])) {
    DescendAttributes(key, state[0], standing);
    DescendAttributes(key, state[1], standing);
  } else if (!is_attributes(state)) {
    Descend(Child(key, "__state__"), state, standing);
  } else if (state.Find("_modules").is(Pickled::Type::kDict)) {
    DescendModule(key, state, standing);
  } else if (!state.is_none()) {
    DescendItems(key, state, standing);
  }
}

// What the module's state dict would lack is auxiliary.
void StateWalker::DescendModule(const std::string& key, Pickled attributes, Standing standing) {
  std::set<std::string_view> transient;
  const Pickled names = attributes.Find("_non_persistent_buffers_set");
  for (size_t i = 0; !names.is_none() && i < names.size(); ++i) transient.insert(names[i].Text());
  key_bytes_left_ -= std::ssize(transient);
  for (size_t i = 0; i < attributes.size(); ++i) {
    const std::string_view name = attributes.Key(i).Text();
    const Pickled members = attributes.Value(i);
    if (name != "_parameters" && name != "_buffers" && name != "_modules") {
      Descend(Child(key, name), members, Standing::kAuxiliary);
      continue;
    }
    for (size_t j = 0; j < members.size(); ++j) {
      const std::string_view member = members.Key(j).Text();
      const bool lacking = members.Value(j).is_none() || transient.contains(member);
      Descend(Child(key, member), members.Value(j), lacking ? Standing::kAuxiliary : standing);
    }
  }
}

void StateWalker::DescendTensor(const std::string& key, Pickled value, const TensorCall& call,
                                Standing standing) {
  const bool dequantized = options_.dequantize && call.subclass == "NF4Tensor";
  if (call.is_wrapper() && !call.is_distributed() && !dequantized) {
    (*visit_)({key, value, standing == Standing::kState ? Standing::kSubclass : standing, true});
    DescendAttributes(key, call.state.value(), standing);
    return;
  }
  (*visit_)({key, value, standing});
  if (call.state && !call.is_wrapper()) DescendAttributes(key, *call.state, Standing::kAuxiliary);
}

void StateWalker::DescendObject(const std::string& key, Pickled object, Standing standing) {
  if (const std::optional<Pickled> attributes = AttributesInArguments(object)) {
    (*visit_)({Child(key, "__class__"), object, Standing::kAuxiliary, true});
    return DescendModule(key, *attributes, standing);
  }
  if (const Pickled arguments = object.Arguments();
      object.Named("OptimizedModule") && arguments.size() > 0 && IsModule(arguments[0])) {
    // Its state repeats the module, with the compiler's settings.
    return Descend(Child(key, "_orig_mod"), arguments[0], standing);
  }
  // A subclass of dict or list is its items.
  const bool has_items = !object.Pairs().is_none() || !object.Appended().is_none();
  if (!has_items) (*visit_)({Child(key, "__class__"), object, Standing::kAuxiliary, true});
  DescendItems(key, object.Arguments(), standing);
  for (const Pickled items : {object.Pairs(), object.Appended()}) {
    if (!items.is_none()) DescendItems(key, items, standing);
  }
  DescendAttributes(has_items ? Child(key, "__dict__") : key, object.State(),
                    has_items ? Standing::kAuxiliary : standing);
}

StateWalker::Content StateWalker::Read(const Leaf& leaf) {
  return ForKey(leaf.key, [&]() -> Content {
    const std::optional<TensorCall> call = AsTensorCall(leaf.value);
    if (leaf.class_only && call && call->is_wrapper()) {
      return Literal{fmt::format("{}({}, {})", call->subclass, call->arguments[1].Name(),
                                 Describe(call->arguments[2].Ints()))};
    }
    if (leaf.class_only) {
      return Literal{fmt::format("<{}>", leaf.value.Name().empty() ? "cycle" : leaf.value.Name())};
    }
    if (call || leaf.value.is(Pickled::Type::kPersistentId)) {
      return Widened(ReadTensor(file_, leaf.value, options_));
    }
    if (IsNumberArray(leaf.value)) return Widened(arrays_.Read(*AsPickledArray(leaf.value)));
    return Widened(speller_.Spell(leaf.value));
  });
}

void StateWalker::AddTo(Checkpoint& checkpoint, const std::string& key, Pickled value, int rank,
                        Standing standing) {
  Walk(key, value, [&](Leaf leaf) {
    Content content = Read(leaf);
    if (auto* tensor = std::get_if<DenseTensor>(&content)) tensor->chunk.rank = rank;
    checkpoint.Add(WholeEntry(std::move(leaf.key), std::move(content),
                              leaf.standing == Standing::kState ? standing : leaf.standing));
  });
}

Entry WholeEntry(std::string key, StateWalker::Content content, Standing standing) {
  if (const auto* tensor = std::get_if<DenseTensor>(&content)) {
    return {std::move(key), StoredTensor{tensor->type, {tensor->Source()}}, standing};
  }
  if (auto* literal = std::get_if<Literal>(&content)) {
    return {std::move(key), std::move(*literal), standing};
  }
  return {std::move(key), std::get<Unreadable>(std::move(content)), standing};
}

}  // namespace shardcheck
