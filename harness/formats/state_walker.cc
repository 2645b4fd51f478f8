#include "harness/formats/state_walker.h"

#include <algorithm>

#include "harness/formats/bounds.h"

namespace shardcheck {
namespace {

std::string Dotted(const std::string& key, std::string_view part) {
  return key.empty() ? std::string(part) : fmt::format("{}.{}", key, part);
}

[[noreturn]] void RefuseNesting() {
  throw BadInput(fmt::format("its objects nest over {} deep", kNestingMax));
}

}  // namespace

StateWalker::StateWalker(const TorchFile& file, const ReadOptions& options)
    : file_(file),
      options_(options),
      speller_(file.pickle()),
      holds_(file.pickle().id_limit()),
      key_bytes_left_(256 * file.pickle().size_bytes() + (1 << 20)) {}

StateWalker::Holds StateWalker::Classify(Pickled value, int depth) {
  using Type = Pickled::Type;
  if (value.type() < Type::kTuple || value.is(Type::kGlobal)) return Holds::kScalars;
  if (value.is(Type::kPersistentId) || AsTensorCall(value)) return Holds::kTensor;
  if (holds_[value.id()] != Holds::kUnknown) return holds_[value.id()];
  if (depth > kNestingMax) RefuseNesting();
  // A cycle back to here adds nothing.
  Holds holds = holds_[value.id()] = Holds::kScalars;
  const auto include = [&](Pickled part) { holds = std::max(holds, Classify(part, depth + 1)); };
  if (value.is(Type::kObject)) {
    for (const Pickled part : {value.Arguments(), value.State(), value.Pairs(), value.Appended()}) {
      include(part);
    }
    if (holds == Holds::kDict && value.Pairs().is_none()) holds = Holds::kScalars;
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
  if (Classify(value, 0) == Holds::kScalars || value.is(Pickled::Type::kPersistentId)) {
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
      Descend(Dotted(key, std::to_string(i)), container[i], standing);
    } else if (container.Key(i).is(Pickled::Type::kText)) {
      Descend(Dotted(key, container.Key(i).Text()), container.Value(i), standing);
    } else {
      const auto spelt = speller_.Spell(container.Key(i));
      const auto* literal = std::get_if<Literal>(&spelt);
      const std::string part = literal != nullptr ? literal->text : fmt::format("<key {}>", i);
      Descend(Dotted(key, part), container.Value(i), standing);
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
    Descend(Dotted(key, "__state__"), state, standing);
  } else if (state.Find("_modules").is(Pickled::Type::kDict)) {
    // A whole nn.Module: its tensors get the keys of its state dict.
    for (size_t i = 0; i < state.size(); ++i) {
      const std::string_view name = state.Key(i).Text();
      const bool is_state = name == "_parameters" || name == "_buffers" || name == "_modules";
      Descend(is_state ? key : Dotted(key, name), state.Value(i),
              is_state ? standing : Standing::kAuxiliary);
    }
  } else if (!state.is_none()) {
    DescendItems(key, state, standing);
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
  // A subclass of dict or list is its items.
  const bool has_items = !object.Pairs().is_none() || !object.Appended().is_none();
  if (!has_items) (*visit_)({Dotted(key, "__class__"), object, Standing::kAuxiliary, true});
  DescendItems(key, object.Arguments(), standing);
  for (const Pickled items : {object.Pairs(), object.Appended()}) {
    if (!items.is_none()) DescendItems(key, items, standing);
  }
  DescendAttributes(has_items ? Dotted(key, "__dict__") : key, object.State(),
                    has_items ? Standing::kAuxiliary : standing);
}

StateWalker::Content StateWalker::Read(const Leaf& leaf) {
  return ForKey(leaf.key, [&]() -> Content {
    const auto widen = [](auto& content) -> Content { return std::move(content); };
    const std::optional<TensorCall> call = AsTensorCall(leaf.value);
    if (leaf.class_only && call && call->is_wrapper()) {
      return Literal{fmt::format("{}({}, {})", call->subclass, call->arguments[1].Name(),
                                 Describe(call->arguments[2].Ints()))};
    }
    if (leaf.class_only) {
      return Literal{fmt::format("<{}>", leaf.value.Name().empty() ? "cycle" : leaf.value.Name())};
    }
    if (call || leaf.value.is(Pickled::Type::kPersistentId)) {
      auto tensor = ReadTensor(file_, leaf.value, options_);
      return std::visit(widen, tensor);
    }
    auto spelt = speller_.Spell(leaf.value);
    return std::visit(widen, spelt);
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
