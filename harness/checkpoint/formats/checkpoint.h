#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "harness/checkpoint/formats/element_type.h"
#include "harness/checkpoint/formats/file.h"
#include "harness/core/tensor/source.h"

namespace shardcheck {

struct StoredTensor {
  const ElementType* type;
  // One, or one for each replica where ranks saved the same part. The lowest ranks' is first.
  std::vector<TensorSource> copies;
  // What the writer recorded of the sharding, such as placements. May be empty.
  std::string layout;
  // For a packed type, whose `values` are bytes, the shape of what they stand for.
  Shape unpacked_shape;

  const TensorSource& values() const { return copies.front(); }
  const Shape& shape() const { return type->is_packed() ? unpacked_shape : values().shape(); }
  int64_t size_bytes() const { return values().size() * values().width(); }
};

// A row-major tensor of any type at `offset`. Requires that its bytes are there.
StoredTensor ContiguousTensor(const ElementType& type, const Shape& shape,
                              std::shared_ptr<const ByteSource> bytes, int64_t offset);

// A tensor whose shards leave a hole or overlap.
struct DamagedTensor {
  const ElementType* type;
  Shape shape;
  std::string problem;
  // Whether the problem is a hole, as a missing file would leave.
  bool has_hole = false;
};

// A value that is no tensor, spelt much as Python would. Equal values have equal text, whichever
// pickle protocol saved them.
struct Literal {
  std::string text;
  // The text on each rank that has another.
  std::vector<std::pair<int, std::string>> dissent;

  bool operator==(const Literal& other) const {
    return text == other.text && dissent == other.dissent;
  }
};

// Something that is in the checkpoint, and cannot be compared.
struct Unreadable {
  std::string what;
  // Set where this is bad input unless a selection drops the key, as for ranks' files that do not
  // fit together under it: the whole message, which names the file.
  std::string refusal;
  // Whether it stands for a whole part of a folder that could not be opened.
  bool is_damaged_part = false;
};

enum class Standing : uint8_t {
  kState,
  // State that the format's own tools widen to float32 when they consolidate.
  kWidened,
  // Left out by the format's own tools, so it is compared only with a checkpoint that has it too.
  kAuxiliary,
  // What a training checkpoint keeps beside its model, such as a history of losses or Megatron's
  // generators. It counts as a step count does: a file of only tensors need not have it.
  kBookkeeping,
  // Names a tensor subclass, whose parts are the entries under this key.
  kSubclass,
};

struct Entry {
  // Nested keys and list indices, joined with dots.
  std::string key;
  std::variant<StoredTensor, DamagedTensor, Literal, Unreadable> content;
  Standing standing = Standing::kState;

  const StoredTensor* tensor() const { return std::get_if<StoredTensor>(&content); }
  const Literal* literal() const { return std::get_if<Literal>(&content); }
};

// The keys of a further model in a folder, or of one rank's file that is not joined with the
// others.
struct Part {
  // Without the dot that follows it in a key.
  std::string prefix;
  bool is_rank = false;
  // As in Checkpoint.
  std::optional<fs::path> home;
};

// What a file or folder holds. Tensors are read from its files on demand.
struct Checkpoint {
  fs::path path;
  std::string format;
  // As far as the files tell.
  std::string writer;
  int world = 1;
  // Keys are unique.
  std::deque<Entry> entries;
  // Whether the format has no place for anything but tensors.
  bool tensors_only = false;
  // Every file that the entries come from.
  std::vector<fs::path> files;
  // What a user should know of how it was read.
  std::vector<std::string> notes;
  // What may be weights in formats that are not read, by their paths within the folder.
  std::map<std::string, fs::path> foreign_files;
  // Keys under none of these are the main model's.
  std::vector<Part> parts;
  // The folder in which the main model's configuration would lie, if there is a main model.
  std::optional<fs::path> home;

  // Throws BadInput past the limits on keys.
  void Add(Entry entry);
  // Takes the entries, files and notes of `other`, with its keys under `prefix`.
  void Adopt(Checkpoint other, const std::string& prefix, bool is_rank = false);
  // The part that `key` is in, or null.
  const Part* PartOf(std::string_view key) const;
};

// "prefix.key", or the one of them that is not empty.
std::string Dotted(std::string_view prefix, std::string_view key);

struct ReadOptions {
  // Whether 4-bit weights read as the floats that they stand for, and not as their stored parts.
  bool dequantize = false;
  // Whether what seems a copy of a folder's model is held to it in full, or only by a sample.
  bool checks_copies = false;
};

// Recognises a file or folder by its content, and reads all but the tensors' values. Throws
// BadFile.
Checkpoint OpenCheckpoint(const fs::path& path, const ReadOptions& options);

// Runs `read`, and adds `key` to any BadInput that names no file yet.
template <typename Read>
auto ForKey(std::string_view key, Read read) {
  try {
    return read();
  } catch (const BadFile&) {
    throw;
  } catch (const BadInput& error) {
    throw BadInput(fmt::format("'{}': {}", key, error.what()));
  }
}

}  // namespace shardcheck
