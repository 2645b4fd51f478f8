#include "harness/checkpoint/formats/pickle.h"

#include <array>
#include <bit>

#include "harness/checkpoint/formats/bounds.h"

namespace shardcheck {

Pickled::Type Pickled::type() const {
  return (word_ & 1) != 0 ? Type::kInt : pickle_->nodes_[id()].type;
}

void Pickled::Require(bool holds, std::string_view wanted) const {
  if (holds) return;
  constexpr std::array kNames = {"None",   "a bool", "an int",  "a huge int", "a float",
                                 "text",   "bytes",  "a tuple", "a list",     "a set",
                                 "a dict", "a name", "a call",  "a storage"};
  throw BadInput(fmt::format("its pickle has {} where {} should be",
                             kNames.at(static_cast<size_t>(type())), wanted));
}

int64_t Pickled::Int() const {
  if ((word_ & 1) != 0) return static_cast<int32_t>(word_) >> 1;
  Require(is(Type::kInt) || is(Type::kBool), "an int that does not overflow 64 bits");
  const Pickle::Node& node = pickle_->nodes_[id()];
  return static_cast<int64_t>(uint64_t{node.size} << 32 | node.begin);
}

double Pickled::Float() const {
  Require(is(Type::kFloat), "a float");
  const Pickle::Node& node = pickle_->nodes_[id()];
  return std::bit_cast<double>(uint64_t{node.size} << 32 | node.begin);
}

std::string_view Pickled::Text() const {
  Require(is(Type::kText) || is(Type::kBytes) || is(Type::kBigInt), "text");
  return pickle_->texts_[pickle_->nodes_[id()].begin];
}

std::string_view Pickled::Name() const {
  const Pickled global = is(Type::kObject) ? Callable() : *this;
  if (!global.is(Type::kGlobal)) return {};
  return pickle_->texts_[pickle_->nodes_[global.id()].begin];
}

bool Pickled::Named(std::string_view leaf) const {
  const std::string_view name = Name();
  return name.size() > leaf.size() && name.ends_with(leaf) &&
         name[name.size() - leaf.size() - 1] == '.';
}

Shape Pickled::Ints() const {
  Require(is_sequence() && size() <= kDimensionsMax, "a tuple of at most 64 ints");
  Shape ints(size());
  for (size_t i = 0; i < ints.size(); ++i) ints[i] = Item(i).Int();
  return ints;
}

size_t Pickled::size() const {
  Require(is_sequence() || is(Type::kSet) || is(Type::kDict) || is(Type::kPersistentId),
          "a container");
  return pickle_->nodes_[id()].size / (is(Type::kDict) ? 2 : 1);
}

Pickled Pickled::Item(size_t index) const {
  const Pickle::Node& node = pickle_->nodes_[id()];
  Require(index < node.size, "a longer one");
  return {pickle_, pickle_->words_[node.begin + index]};
}

Pickled Pickled::operator[](size_t index) const {
  Require(is_sequence() || is(Type::kSet) || is(Type::kPersistentId), "a sequence");
  return Item(index);
}

Pickled Pickled::Key(size_t index) const {
  Require(is(Type::kDict), "a dict");
  return Item(2 * index);
}

Pickled Pickled::Value(size_t index) const {
  Require(is(Type::kDict), "a dict");
  return Item(2 * index + 1);
}

Pickled Pickled::Field(size_t index) const {
  Require(is(Type::kObject), "an object");
  return Item(index);
}

Pickled Pickled::Lookup(std::string_view key, Pickled missing) const {
  const auto search = [&](Pickled dict) {
    for (size_t i = 0; dict.is(Type::kDict) && i < dict.size(); ++i) {
      if (dict.Key(i).is(Type::kText) && dict.Key(i).Text() == key) missing = dict.Value(i);
    }
  };
  const Pickled state = is(Type::kObject) ? State() : *this;
  search(state);
  // The state of a class with slots is its dict and its slots.
  if (state.is(Type::kTuple) && state.size() == 2) {
    search(state[0]);
    search(state[1]);
  }
  return missing;
}

Pickled Pickled::Find(std::string_view key) const { return Lookup(key, {pickle_, 0}); }

Pickled Pickled::At(std::string_view key) const {
  const Pickled found = Lookup(key, {nullptr, 0});
  if (found.pickle_ == nullptr) throw BadInput(fmt::format("its pickle lacks '{}'", key));
  return found;
}

std::vector<Pickled> Pickle::PersistentIds() const {
  std::vector<Pickled> ids;
  for (uint32_t id = 0; id < nodes_.size(); ++id) {
    if (nodes_[id].type == Pickled::Type::kPersistentId) ids.push_back({this, id << 1});
  }
  return ids;
}

bool Pickle::Mentions(std::string_view leaf) const {
  for (uint32_t id = 0; id < nodes_.size(); ++id) {
    if (nodes_[id].type == Pickled::Type::kGlobal && Pickled(this, id << 1).Named(leaf))
      return true;
  }
  return false;
}

}  // namespace shardcheck
