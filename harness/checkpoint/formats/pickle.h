#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "harness/checkpoint/formats/file.h"

namespace shardcheck {

class Pickle;

// A handle to one object of a Pickle, valid while that is. Objects may be shared and form cycles.
// An accessor throws BadInput if the object is of another kind, so readers need not check first.
class Pickled {
 public:
  enum class Type : uint8_t {
    kNone,
    kBool,
    kInt,
    kBigInt,
    kFloat,
    kText,
    kBytes,
    kTuple,  // Also torch.Size.
    kList,
    kSet,
    kDict,  // Also OrderedDict, defaultdict and Counter.
    kGlobal,
    kObject,  // A call that was recorded, and not made.
    kPersistentId,
  };

  Type type() const;
  bool is(Type other) const { return type() == other; }
  bool is_none() const { return is(Type::kNone); }
  bool is_sequence() const { return is(Type::kTuple) || is(Type::kList); }
  // The same for two handles to one object, and below Pickle::id_limit(). All small ints have 0.
  uint32_t id() const { return (word_ & 1) != 0 ? 0 : word_ >> 1; }

  // Of an int or a bool.
  int64_t Int() const;
  double Float() const;
  // Of text or bytes. A big int gives its little-endian bytes.
  std::string_view Text() const;
  // "module.name" of a global, or of what an object calls. Otherwise empty.
  std::string_view Name() const;
  // Whether Name() is `leaf` in any module: torch moves its classes between releases.
  bool Named(std::string_view leaf) const;
  // Of a sequence of ints.
  Shape Ints() const;

  // The items of a sequence, a set or a persistent id, or the pairs of a dict.
  size_t size() const;
  Pickled operator[](size_t index) const;
  Pickled Key(size_t index) const;
  Pickled Value(size_t index) const;
  // Looks a text key up in a dict, or among an object's attributes. Find gives None if it is not
  // there, and At throws. All take time in proportion to the size.
  Pickled Find(std::string_view key) const;
  Pickled At(std::string_view key) const;
  bool Has(std::string_view key) const { return Lookup(key, {nullptr, 0}).pickle_ != nullptr; }

  // Of an object. The last three are None unless the pickle set them.
  Pickled Callable() const { return Field(0); }
  Pickled Arguments() const { return Field(1); }
  Pickled State() const { return Field(2); }
  Pickled Pairs() const { return Field(3); }
  Pickled Appended() const { return Field(4); }

 private:
  friend class Pickle;
  friend class PickleMachine;

  Pickled(const Pickle* pickle, uint32_t word) : pickle_(pickle), word_(word) {}
  void Require(bool holds, std::string_view wanted) const;
  Pickled Item(size_t index) const;
  Pickled Field(size_t index) const;
  // The key's value, or `missing`.
  Pickled Lookup(std::string_view key, Pickled missing) const;

  const Pickle* pickle_;
  // A small int shifted left with the low bit set, or a node's index shifted left.
  uint32_t word_;
};

// The objects of one pickle, of protocol 1 to 5. Nothing is imported, called or run. An object
// takes 16 bytes and a reference 4, since a sharded checkpoint's metadata has millions.
class Pickle {
 public:
  // Reads the pickle at the start of `range`. Throws BadInput.
  explicit Pickle(const FileRange& range);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  Pickled root() const { return {this, root_}; }
  int64_t size_bytes() const { return size_bytes_; }
  size_t id_limit() const { return nodes_.size(); }
  std::vector<Pickled> PersistentIds() const;
  // Whether any global is Named(leaf).
  bool Mentions(std::string_view leaf) const;

 private:
  friend class Pickled;
  friend class PickleMachine;

  // A container's references are words_[begin, begin + size), and text is texts_[begin]. A number
  // has its bits in `begin` and `size`.
  struct Node {
    Pickled::Type type;
    uint32_t begin;
    uint32_t size;
    uint32_t capacity;
  };

  std::deque<Node> nodes_;
  std::deque<uint32_t> words_;
  std::deque<std::string> texts_;
  uint32_t root_ = 0;
  int64_t size_bytes_ = 0;
};

}  // namespace shardcheck
