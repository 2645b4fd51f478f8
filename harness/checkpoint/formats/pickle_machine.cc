// The opcodes are those of CPython's Lib/pickletools.py.

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>
#include <span>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/checkpoint/formats/byte_stream.h"
#include "harness/checkpoint/formats/pickle.h"

namespace shardcheck {
namespace {

// Protocol 2 has no bytes, and spells them as text to encode in Latin-1.
std::string FromLatin1(std::string_view utf8) {
  std::string bytes;
  for (size_t i = 0; i < utf8.size(); ++i) {
    const bool wide = (utf8[i] & 0x80) != 0 && i + 1 < utf8.size();
    bytes += wide ? static_cast<char>((utf8[i] & 3) << 6 | (utf8[i + 1] & 0x3F)) : utf8[i];
    if (wide) ++i;
  }
  return bytes;
}

// The shortest little-endian two's complement of a number, as later protocols store it.
std::string FromDecimal(std::string_view digits, bool negative) {
  std::string bytes;
  const auto multiply_add = [&](unsigned factor, unsigned carry) {
    for (char& byte : bytes) {
      carry += factor * static_cast<uint8_t>(byte);
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
    if (carry > 0) bytes += static_cast<char>(carry);
  };
  for (const char digit : digits) multiply_add(10, digit - '0');
  bytes += '\0';
  if (negative) {
    for (char& byte : bytes) byte = static_cast<char>(~byte);
    multiply_add(1, 1);
  }
  // The last byte is needed only if the one before it has the other sign.
  if (bytes.size() > 1 && ((bytes.end()[-2] & 0x80) != 0) == negative) bytes.pop_back();
  return bytes;
}

}  // namespace

class PickleMachine {
 public:
  PickleMachine(Pickle& pickle, const FileRange& range)
      : pickle_(pickle), in_(range, "pickle", kPickleBytesMax) {
    pickle_.nodes_ = {{Type::kNone}, {Type::kBool, 0}, {Type::kBool, 1}, {Type::kTuple}};
  }

  void Run() {
    for (uint64_t opcode = in_.Unsigned(1); opcode != '.'; opcode = in_.Unsigned(1)) {
      if (!PushScalar(opcode) && !BuildContainer(opcode) && !BuildObject(opcode) &&
          !Arrange(opcode)) {
        throw BadInput(fmt::format("its pickle has the unsupported opcode {:#04x} at byte {}",
                                   opcode, in_.position() - 1));
      }
      // Shared objects can be copied again and again by a few bytes each.
      const size_t footprint = pickle_.nodes_.size() + pickle_.words_.size() + text_bytes_;
      if (footprint > std::min<size_t>(16 * in_.position() + 4096, INT32_MAX)) {
        throw BadInput("its pickle expands to far more than its size");
      }
    }
    pickle_.root_ = Pop();
    pickle_.size_bytes_ = in_.position();
  }

 private:
  using Type = Pickled::Type;
  using Word = uint32_t;
  static constexpr Word kNone = 0, kFalse = 2, kTrue = 4, kEmptyTuple = 6;
  static constexpr Word kUnset = UINT32_MAX - 1;

  [[noreturn]] void Malformed() const {
    throw BadInput(fmt::format("its pickle is malformed at byte {}", in_.position()));
  }

  Pickled View(Word word) const { return {&pickle_, word}; }
  Pickle::Node& NodeOf(Word word) { return pickle_.nodes_[View(word).id()]; }
  Word& FieldOf(Word object, size_t index) { return pickle_.words_[NodeOf(object).begin + index]; }

  Word NewNode(Type type, uint64_t bits = 0) {
    pickle_.nodes_.push_back({type, static_cast<Word>(bits), static_cast<Word>(bits >> 32), 0});
    return static_cast<Word>(pickle_.nodes_.size() - 1) << 1;
  }

  Word NewInt(int64_t value) {
    constexpr int64_t kSmallMax = 1 << 30;
    if (value < -kSmallMax || value >= kSmallMax) return NewNode(Type::kInt, value);
    return static_cast<Word>(value) << 1 | 1;
  }

  Word NewText(Type type, std::string_view text) {
    text_bytes_ += text.size();
    pickle_.texts_.emplace_back(text);
    return NewNode(type, pickle_.texts_.size() - 1);
  }

  Word NewLong(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return NewText(Type::kBigInt, bytes);
    int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return NewInt(value);
  }

  Word NewDecimal(std::string_view digits) {
    if (digits == "00" || digits == "01") return digits == "01" ? kTrue : kFalse;
    if (digits.ends_with('L')) digits.remove_suffix(1);
    int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    if (error == std::errc::invalid_argument || end != digits.end()) Malformed();
    if (error == std::errc()) return NewInt(value);
    const bool negative = digits.starts_with('-');
    return NewLong(FromDecimal(digits.substr(negative ? 1 : 0), negative));
  }

  Word NewGlobal(std::string_view module, std::string_view name) {
    if (module == "__builtin__") module = "builtins";
    if (module == "copy_reg") module = "copyreg";
    return NewText(Type::kGlobal, fmt::format("{}.{}", module, name));
  }

  void Extend(Word container, std::span<const Word> items) {
    Pickle::Node& node = NodeOf(container);
    std::deque<Word>& words = pickle_.words_;
    if (node.size + items.size() > node.capacity) {
      const size_t begin = words.size();
      node.capacity = std::max<size_t>(node.size + items.size(), size_t{2} * node.size);
      words.resize(begin + node.capacity);
      std::copy_n(words.begin() + node.begin, node.size, words.end() - node.capacity);
      node.begin = begin;
    }
    for (const Word item : items) words[node.begin + node.size++] = item;
  }

  Word NewContainer(Type type, std::span<const Word> items) {
    if (type == Type::kDict && items.size() % 2 != 0) Malformed();
    const Word container = NewNode(type);
    Extend(container, items);
    return container;
  }

  // The same items as `container`, without a copy until either grows.
  Word Retyped(Pickled container, Type type) {
    const Word word = NewNode(type);
    const Pickle::Node& node = NodeOf(container.word_);
    NodeOf(word) = {type, node.begin, node.size, node.size};
    return word;
  }

  Word Top() const {
    if (stack_.size() <= (marks_.empty() ? 0 : marks_.back())) Malformed();
    return stack_.back();
  }

  Word Pop() {
    const Word top = Top();
    stack_.pop_back();
    return top;
  }

  // Valid until the next call.
  std::span<const Word> PopMany(size_t count) {
    if (count > stack_.size()) Malformed();
    popped_.resize(count);
    for (size_t i = count; i-- > 0;) popped_[i] = Pop();
    return popped_;
  }

  std::span<const Word> PopMarked() {
    if (marks_.empty()) Malformed();
    const std::span<const Word> items = PopMany(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  bool Push(Word word) {
    stack_.push_back(word);
    return true;
  }

  // Adds to the container on top of the stack, or to what an object there records.
  bool AddTo(Type type, std::span<const Word> items) {
    Word target = Top();
    if (View(target).is(Type::kObject)) {
      const size_t field = type == Type::kDict ? 3 : 4;
      if (FieldOf(target, field) == kNone) FieldOf(target, field) = NewNode(type);
      target = FieldOf(target, field);
    }
    if (!View(target).is(type) || (type == Type::kDict && items.size() % 2 != 0)) Malformed();
    Extend(target, items);
    return true;
  }

  // Protocol 1 has no NEWOBJ, and passes the value of an object's built-in base class instead.
  Word Reconstruct(Pickled type, Pickled base) {
    const bool is_dict = base.is(Type::kDict);
    const bool is_list = base.is(Type::kList);
    const Word arguments = base.is_none() || is_dict || is_list
                               ? kEmptyTuple
                               : NewContainer(Type::kTuple, {&base.word_, 1});
    // A named tuple's items are its arguments.
    return NewContainer(
        Type::kObject, std::array{type.word_, base.is(Type::kTuple) ? base.word_ : arguments, kNone,
                                  is_dict ? base.word_ : kNone, is_list ? base.word_ : kNone});
  }

  // Built-in containers that only some protocols have opcodes for.
  std::optional<Word> BuiltIn(std::string_view name, Pickled arguments) {
    const size_t count = arguments.size();
    const bool is_set = name == "builtins.set" || name == "builtins.frozenset";
    const bool is_bytes = name == "builtins.bytes" || name == "builtins.bytearray";
    if (name == "collections.defaultdict") return NewNode(Type::kDict);
    if (count == 0) {
      if (name == "collections.OrderedDict") return NewNode(Type::kDict);
      if (is_bytes) return NewText(Type::kBytes, "");
      return std::nullopt;
    }
    const Pickled first = arguments[0];
    if (name == "torch.Size" && first.is(Type::kTuple)) return first.word_;
    if (name == "collections.Counter" && first.is(Type::kDict)) return first.word_;
    if (is_bytes && first.is(Type::kBytes)) return first.word_;
    if (is_set && first.is_sequence()) return Retyped(first, Type::kSet);
    if (name == "_codecs.encode" && count == 2 && arguments[1].Text() == "latin1") {
      return NewText(Type::kBytes, FromLatin1(first.Text()));
    }
    if (name == "copyreg._reconstructor" && count == 3) return Reconstruct(first, arguments[2]);
    if (name == "collections.OrderedDict" && first.is_sequence()) {
      std::vector<Word> pairs;
      for (size_t i = 0; i < 2 * first.size(); ++i) pairs.push_back(first[i / 2][i % 2].word_);
      return NewContainer(Type::kDict, pairs);
    }
    return std::nullopt;
  }

  bool Call(std::span<const Word> parts) {
    const Pickled callable = View(parts[0]);
    if (!View(parts[1]).is(Type::kTuple)) Malformed();
    if (callable.is(Type::kGlobal)) {
      if (const auto built_in = BuiltIn(callable.Name(), View(parts[1]))) return Push(*built_in);
    }
    // Keyword arguments are kept after the others, in a tuple of both.
    const Word arguments =
        parts.size() == 3 ? NewContainer(Type::kTuple, parts.subspan(1)) : parts[1];
    return Push(NewContainer(Type::kObject, std::array{parts[0], arguments, kNone, kNone, kNone}));
  }

  bool Remember(uint64_t index) {
    if (index > static_cast<uint64_t>(in_.position())) Malformed();
    if (index >= memo_.size()) memo_.resize(index + 1, kUnset);
    memo_[index] = Top();
    return true;
  }

  bool Recall(uint64_t index) {
    if (index >= memo_.size() || memo_[index] == kUnset) Malformed();
    return Push(memo_[index]);
  }

  // Each of these carries `opcode` out and returns true if it is one of theirs.
  // clang-format off
  bool PushScalar(uint64_t opcode) {
    switch (opcode) {
      case 'N': return Push(kNone);
      case 0x88: return Push(kTrue);
      case 0x89: return Push(kFalse);
      case 'K': return Push(NewInt(static_cast<int64_t>(in_.Unsigned(1))));  // BININT1
      case 'M': return Push(NewInt(static_cast<int64_t>(in_.Unsigned(2))));  // BININT2
      case 'J': return Push(NewLong(in_.Take(4)));  // BININT
      case 0x8A: return Push(NewLong(in_.Counted(1)));  // LONG1
      case 0x8B: return Push(NewLong(in_.Counted(4)));  // LONG4
      case 'I': case 'L': return Push(NewDecimal(in_.Line()));  // INT, LONG
      case 'G': return Push(NewNode(Type::kFloat, __builtin_bswap64(in_.Unsigned(8))));
      case 'U': case 0x8C: return Push(NewText(Type::kText, in_.Counted(1)));
      case 'T': case 'X': return Push(NewText(Type::kText, in_.Counted(4)));
      case 0x8D: return Push(NewText(Type::kText, in_.Counted(8)));
      case 'C': return Push(NewText(Type::kBytes, in_.Counted(1)));
      case 'B': return Push(NewText(Type::kBytes, in_.Counted(4)));
      case 0x8E: case 0x96: return Push(NewText(Type::kBytes, in_.Counted(8)));
      default: return false;
    }
  }

  bool BuildContainer(uint64_t opcode) {
    switch (opcode) {
      case ')': return Push(kEmptyTuple);
      case ']': return Push(NewNode(Type::kList));
      case '}': return Push(NewNode(Type::kDict));
      case 0x8F: return Push(NewNode(Type::kSet));
      case 0x85: case 0x86: case 0x87:  // TUPLE1 to TUPLE3
        return Push(NewContainer(Type::kTuple, PopMany(opcode - 0x84)));
      case 't': return Push(NewContainer(Type::kTuple, PopMarked()));
      case 'l': return Push(NewContainer(Type::kList, PopMarked()));
      case 'd': return Push(NewContainer(Type::kDict, PopMarked()));
      case 0x91: return Push(NewContainer(Type::kSet, PopMarked()));  // FROZENSET
      case 'a': return AddTo(Type::kList, PopMany(1));  // APPEND
      case 'e': return AddTo(Type::kList, PopMarked());  // APPENDS
      case 's': return AddTo(Type::kDict, PopMany(2));  // SETITEM
      case 'u': return AddTo(Type::kDict, PopMarked());  // SETITEMS
      case 0x90: return AddTo(Type::kSet, PopMarked());  // ADDITEMS
      default: return false;
    }
  }

  bool Arrange(uint64_t opcode) {
    switch (opcode) {
      case 0x80: return in_.Unsigned(1) <= 5;  // PROTO
      case 0x95: in_.Take(8); return true;  // FRAME
      case '(': marks_.push_back(stack_.size()); return true;
      case '0': Pop(); return true;
      case '1': PopMarked(); return true;
      case '2': return Push(Top());  // DUP
      case 'q': return Remember(in_.Unsigned(1));  // BINPUT
      case 'r': return Remember(in_.Unsigned(4));  // LONG_BINPUT
      case 0x94: return Remember(memo_.size());  // MEMOIZE
      case 'h': return Recall(in_.Unsigned(1));  // BINGET
      case 'j': return Recall(in_.Unsigned(4));  // LONG_BINGET
      default: return false;
    }
  }
  // clang-format on

  bool BuildObject(uint64_t opcode) {
    switch (opcode) {
      case 'c': {  // GLOBAL
        const std::string module = in_.Line();
        return Push(NewGlobal(module, in_.Line()));
      }
      case 0x93: {  // STACK_GLOBAL
        const std::span<const Word> parts = PopMany(2);
        return Push(NewGlobal(View(parts[0]).Text(), View(parts[1]).Text()));
      }
      case 'R':   // REDUCE
      case 0x81:  // NEWOBJ
        return Call(PopMany(2));
      case 0x92:  // NEWOBJ_EX
        return Call(PopMany(3));
      case 'b': {  // BUILD. On a dict it sets attributes, such as `_metadata`, which are no
                   // entries.
        const Word state = Pop();
        if (View(Top()).is(Type::kDict)) return true;
        if (!View(Top()).is(Type::kObject)) Malformed();
        FieldOf(Top(), 2) = state;
        return true;
      }
      case 'Q': {  // BINPERSID
        const Word id = Pop();
        const Pickled parts = View(id);
        if (!parts.is(Type::kTuple)) return Push(NewContainer(Type::kPersistentId, {&id, 1}));
        // The legacy format saves a module's class as ("module", class, file, source).
        if (parts.size() == 4 && parts[1].is(Type::kGlobal)) return Push(parts[1].word_);
        return Push(Retyped(parts, Type::kPersistentId));
      }
      default:
        return false;
    }
  }

  Pickle& pickle_;
  ByteStream in_;
  std::vector<Word> stack_;
  std::vector<Word> popped_;
  std::vector<size_t> marks_;
  std::deque<Word> memo_;
  size_t text_bytes_ = 0;
};

Pickle::Pickle(const FileRange& range) { PickleMachine(*this, range).Run(); }

}  // namespace shardcheck
