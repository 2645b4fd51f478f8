#pragma once

#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "harness/checkpoint/formats/mesh.h"
#include "harness/checkpoint/formats/state_walker.h"

namespace shardcheck {

// What the ranks' files hold under one key.
struct RankedEntry {
  enum class Form : uint8_t { kPlain, kOnMesh, kBoxes, kLiteral, kUnreadable };

  std::string key;
  Standing standing = Standing::kState;
  Form form = Form::kPlain;
  // A tensor's; the shape is the whole's, which for a plain tensor is each rank's.
  const ElementType* type = nullptr;
  Shape shape;
  // Local tensors. Only kBoxes has given them their starts.
  std::vector<Chunk> locals;
  // For kOnMesh, the first rank's spec, and each local tensor's row-major position in the mesh.
  // That is negative for a rank outside it.
  std::unique_ptr<MeshSpec> spec;
  std::vector<int> positions;
  // For kLiteral, the value. For kUnreadable, its text says what it is.
  Literal literal;
  // Set where the ranks' files do not fit together under this key, to the file at fault.
  std::string misfit_file;
  // The first rank that has it, and the lowest that does not, if files come in rank order.
  int first_rank = 0;
  int first_lacking = 0;
  int files = 0;

  bool is_sharded() const { return form == Form::kOnMesh || form == Form::kBoxes; }
  // Makes it kUnreadable, and blames `file`.
  void MarkMisfit(const fs::path& file, std::string problem);
};

// Merges the state dicts that ranks saved, one file at a time. Throws BadInput for files that
// cannot be from one save.
class RankState {
 public:
  explicit RankState(const ReadOptions& options) : options_(options) {}

  // Given the file's `path`, a mismatch that may be each rank's own state is marked as a misfit,
  // and not thrown.
  void Add(const TorchFile& file, const std::string& key, Pickled value, int rank,
           const fs::path& path = {});

  // In the order first met. The caller may take them once the last file is added.
  std::deque<RankedEntry>& entries() { return entries_; }

 private:
  RankedEntry Read(const TorchFile& file, StateWalker& walker, MeshRanks& ranks,
                   const StateWalker::Leaf& leaf) const;
  void Merge(RankedEntry entry, int rank, const fs::path& path);

  ReadOptions options_;
  std::deque<RankedEntry> entries_;
  std::unordered_map<std::string_view, RankedEntry*> by_key_;
};

// Places the local tensors. Plain ones are replicas of each other. Throws BadInput.
Entry Combine(RankedEntry entry);

}  // namespace shardcheck
