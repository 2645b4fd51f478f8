#include "harness/checkpoint/rearranged/rearranged.h"

#include <algorithm>
#include <set>

#include "harness/checkpoint/rearranged/describe.h"
#include "harness/checkpoint/rearranged/judges.h"
#include "harness/checkpoint/rearranged/search.h"
#include "harness/checkpoint/tools/diff.h"
#include "harness/checkpoint/tools/selection.h"
#include "harness/checkpoint/tools/witness.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace rearranged {
namespace {

// Returns the tensors to place. What is no tensor can only be compared by its key, so it goes to
// `by_key` if the other side has that key, and is otherwise left out.
std::vector<const Entry*> SortEntries(const Checkpoint& own, const Checkpoint& other,
                                      Checkpoint& by_key, CheckpointResult& result) {
  std::map<std::string_view, const Entry*> partners;
  for (const Entry& entry : other.entries) partners.emplace(entry.key, &entry);
  by_key.foreign_files = own.foreign_files;
  std::vector<const Entry*> tensors;
  for (const Entry& entry : own.entries) {
    const auto partner = partners.find(entry.key);
    const bool is_shared = partner != partners.end();
    const auto* unreadable = std::get_if<Unreadable>(&entry.content);
    const auto leave_out = [&](std::string reason, bool blocks = false) {
      result.left_out.push_back({entry.key, std::move(reason), blocks});
    };
    if (entry.standing == Standing::kAuxiliary && !is_shared &&
        !(unreadable != nullptr && unreadable->is_damaged_part && other.PartOf(entry.key))) {
      leave_out("auxiliary, and only in one checkpoint");
    } else if (entry.standing == Standing::kBookkeeping && other.tensors_only && !is_shared) {
      leave_out("a trainer's record, and the other checkpoint holds only weights");
    } else if (unreadable != nullptr) {
      leave_out(unreadable->what, true);
    } else if (entry.tensor() != nullptr) {
      if (entry.tensor()->size_bytes() > 0) tensors.push_back(&entry);
    } else if (is_shared && partner->second->literal() != nullptr) {
      by_key.entries.push_back(entry);
    } else {
      leave_out("no tensor, and only in one checkpoint");
    }
  }
  return tensors;
}

void NoteCasts(const Board& board, CheckpointResult& result) {
  std::map<std::pair<std::string_view, std::string_view>, std::set<int>> casts;
  for (int actual = 0; actual < board.count(kActual); ++actual) {
    for (const Piece& piece : board.placement(actual)) {
      const ElementType* from = board.ItemOf(piece, kExpected).type();
      const ElementType* to = board.ItemOf(piece, kActual).type();
      if (from != to) casts[{from->name, to->name}].insert(actual);
    }
  }
  for (const auto& [types, tensors] : casts) {
    result.notes.push_back(
        fmt::format("{} of ACTUAL {} cast from {} to {}", Counted(std::ssize(tensors), "tensor"),
                    tensors.size() == 1 ? "is" : "are", types.first, types.second));
  }
}

}  // namespace
}  // namespace rearranged

void DiffRearranged(const Checkpoint& expected, const Checkpoint& actual,
                    const OnProgress& progress, CheckpointResult& result) {
  using rearranged::kActual;
  using rearranged::kExpected;
  RequireIntact(expected);
  RequireIntact(actual);
  std::array<Checkpoint, 2> by_key;
  std::array<std::vector<const Entry*>, 2> tensors;
  tensors[kExpected] = rearranged::SortEntries(expected, actual, by_key[kExpected], result);
  tensors[kActual] = rearranged::SortEntries(actual, expected, by_key[kActual], result);
  Diff(by_key[kExpected], by_key[kActual], {}, progress, result);
  CheckReplicas(expected, progress, result);
  CheckReplicas(actual, progress, result);
  result.has_tensor_values = !tensors[kExpected].empty();
  result.tensors = std::ssize(tensors[kExpected]);
  for (const Entry* entry : tensors[kExpected]) result.bytes += entry->tensor()->size_bytes();

  rearranged::Board board(tensors, progress);
  PlaceAll(board);
  const std::vector<rearranged::Leftover> leftovers = FindLeftovers(board);
  result.rules = DescribePieces(board.Pieces(), leftovers, board);
  rearranged::NoteCasts(board, result);
  JudgeLeftovers(leftovers, board, result);
  JudgeRegularity(leftovers, board, result);
}

}  // namespace shardcheck
