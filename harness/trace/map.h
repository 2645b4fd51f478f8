// A map: for every element on every rank, which element of a checkpoint it holds.
#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "harness/protocol/names.h"
#include "harness/protocol/report.h"
#include "harness/trace/lattice.h"

namespace shardcheck {

// What became of an element of the destination. The first four hold one element of the source.
enum class Fate : uint8_t {
  kCopied,    // Perhaps cast to the destination's dtype.
  kRounded,   // Copied through a dtype that is narrower than both ends.
  kAffine,    // Scaled and shifted.
  kDerived,   // Another function of it, as a quantised value is.
  kComputed,  // From several elements.
  kZero,
  kConstant,
  kUnwritten,
};

// A fate, with what it needs.
struct Provenance {
  bool placed() const { return source >= 0; }
  auto operator<=>(const Provenance&) const = default;

  Fate fate = Fate::kCopied;
  // The position of a tensor among the map's sources, or -1.
  int source = -1;
  double scale = 1;
  double shift = 0;
};

// Elements of one provenance. A point is a row-major position in the rank's local tensor, and one
// in the source's tensor or else 0.
struct Patch {
  Provenance from;
  Lattice where;

  bool operator==(const Patch&) const = default;
};

struct SourceTensor {
  int64_t size() const { return ElementCount(shape); }

  std::string key;
  DType dtype = DType::kFloat32;
  Shape shape;
  // The other keys of the same tensor.
  Names tied;
  // If it is quantised, the position of its scales. Otherwise -1.
  int scales = -1;
  // The values for which the destination's tensors have theirs.
  Tensor sample;
  // Whether its elements that are placed nowhere go into something computed.
  bool rest_is_used = false;
  // If so, a dimension whose last index was seen to go into nothing. Otherwise -1.
  int idle_dim = -1;
};

// One element of the source. `source` is -1 where there is none.
struct Whence {
  int source = -1;
  int64_t index = 0;
  auto operator<=>(const Whence&) const = default;
};

struct MappedTensor {
  int64_t size() const { return ElementCount(held.local_shape); }
  // How many of its elements have that fate.
  int64_t Count(Fate fate) const;
  // The sources that it holds elements of, each with their number.
  std::map<int, int64_t> Sources() const;
  // Whether it has nothing of the checkpoint, not even in computed values.
  bool IsBlank() const { return Sources().empty() && Count(Fate::kComputed) == 0; }
  // The origin of every `step`-th element.
  std::vector<Whence> Origins(int64_t step = 1) const;

  int rank = 0;
  // With the values that a load of the sources' samples gave.
  Holding held;
  // Each element is in one. They are ordered by their first element.
  std::vector<Patch> patches;
  // The sources that its computed elements change with.
  std::vector<int> depends_on;
  // Whether its constant elements differ among themselves, as a random initialisation does.
  bool varied_constants = false;
  bool has_nan = false;
};

struct TraceMap {
  // Null if there is none.
  const MappedTensor* Find(int rank, const std::string& key) const;
  bool AnyComputed() const;
  // Whether `source` has the scales of another.
  bool IsScales(int source) const;
  // The keys under which some rank holds elements of a source.
  std::set<std::string> FilledKeys() const;
  // How many copies of each element of a source the ranks hold, up to 255.
  std::vector<uint8_t> Copies(int source) const;
  // Calls `visit(tensor, patch)` for the patches that hold elements of `source`.
  template <typename Visit>
  void ForEachPatchOf(int source, const Visit& visit) const {
    for (const size_t at : holders[source]) {
      for (const Patch& patch : tensors[at].patches) {
        if (patch.from.source == source) visit(tensors[at], patch);
      }
    }
  }
  // Fills `holders` and `positions` from the rest.
  void Index();

  int world = 1;
  std::vector<SourceTensor> sources;
  // By rank, and then in the rank's own order.
  std::vector<MappedTensor> tensors;
  // For each source, the positions of the tensors that hold some of it.
  std::vector<std::vector<size_t>> holders;
  std::map<std::pair<int, std::string>, size_t> positions;
};

// Folds the elements of one tensor, given in order, into patches.
class PatchFolder {
 public:
  explicit PatchFolder(const Shape& local_shape);

  // `index` is the element's position in its source, or 0.
  void Add(int64_t position, const Provenance& from, int64_t index) {
    if (current_ == nullptr || !(from == current_from_)) Select(from);
    Stream& run = *current_;
    if (run.count == 1 && position < run.row_end) {
      run.step = {position - run.start[0], index - run.start[1]};
    } else if (position >= run.row_end || position != run.start[0] + run.count * run.step[0] ||
               index != run.start[1] + run.count * run.step[1]) {
      Restart(run, position, index);
    }
    ++run.count;
  }
  // How many patches are final already.
  size_t size() const;
  std::vector<Patch> Finish() &&;

 private:
  // The elements of one provenance. A run ends with its row, so that rows fold as rows.
  struct Stream {
    std::array<int64_t, 2> start = {};
    std::array<int64_t, 2> step = {};
    int64_t count = 0;
    int64_t row_end = 0;
    LatticeFolder folder;
  };

  void Select(const Provenance& from);
  void Restart(Stream& run, int64_t position, int64_t index) const;

  int64_t row_length_;
  std::map<Provenance, Stream> streams_;
  Provenance current_from_;
  Stream* current_ = nullptr;
};

// The keys, shapes and patches, without values. Decoding throws BadInput or a Json::exception.
Json EncodeMap(const TraceMap& map);
TraceMap DecodeMap(const Json& encoded);

}  // namespace shardcheck
