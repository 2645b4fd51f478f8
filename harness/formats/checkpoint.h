#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "harness/formats/element_type.h"
#include "harness/formats/file.h"
#include "harness/tensor/source.h"

namespace shardcheck {

struct StoredTensor {
  const ElementType* type;
  // One, or one for each replica where ranks saved the same part. The lowest ranks' is first.
  std::vector<TensorSource> copies;
  // What the writer recorded of the sharding, such as placements. May be empty.
  std::string layout;

  const TensorSource& values() const { return copies.front(); }
};

// A tensor whose shards leave a hole or overlap.
struct DamagedTensor {
  const ElementType* type;
  Shape shape;
  std::string problem;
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
  // Set where ranks' files do not fit together under this key, to the file that `what` speaks of.
  // That is bad input, unless a selection drops the key as each rank's own state.
  std::string misfit_file;
};

enum class Standing : uint8_t {
  kState,
  // State that the format's own tools widen to float32 when they consolidate.
  kWidened,
  // Left out by the format's own tools, so it is compared only with a checkpoint that has it too.
  kAuxiliary,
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

  // Throws BadInput past the limits on keys.
  void Add(Entry entry);
};

struct ReadOptions {
  // Whether 4-bit weights read as the floats that they stand for, and not as their stored parts.
  bool dequantize = false;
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
