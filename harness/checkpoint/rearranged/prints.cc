#include "harness/checkpoint/rearranged/prints.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <numeric>

#include "harness/checkpoint/rearranged/kernels.h"
#include "harness/checkpoint/rearranged/tiles.h"
#include "harness/core/base/interrupt.h"
#include "harness/core/base/parallel.h"
#include "harness/core/tensor/values.h"

namespace shardcheck::rearranged {
namespace {

// Shorter lines are equal by chance.
constexpr int64_t kLineBytesMin = 8;
// Past this many lines on a side, those below kShortLineBytes get no prints, to bound the memory.
constexpr int64_t kLinesBudget = 2 << 20;
constexpr int64_t kShortLineBytes = 512;
constexpr int64_t kElementwiseSizeMax = 1 << 16;
constexpr int64_t kPrintedBlockElements = 1 << 17;

// One reading of a tensor as a stack of matrices, which `columns` cuts into their columns.
struct Pass {
  const Item* item;
  Slicing columns;
  // Where the prints go. Either may be null.
  Printed* of_rows = nullptr;
  Printed* of_columns = nullptr;
};

Slicing RowsOf(const Slicing& columns) {
  return {columns.outer * columns.length, columns.inner, 1};
}

uint64_t PrintAt(const char* element, int64_t width, int64_t position) {
  std::array<uint64_t, 2> words = {};
  if (width == 2) {
    std::memcpy(words.data(), element, 2);
  } else {
    std::memcpy(words.data(), element, width);
  }
  const uint64_t word = words[0] + 3 * words[1];
  return word == 0 ? 0 : Scramble(word + 0xD1B54A32D192ED03 * position);
}

std::vector<Slicing> StacksOf(const Item& item, Lines lines) {
  const Shape dims = item.Dims();
  if (dims.size() < 2) return {{1, 1, item.size()}};
  const auto product = [&](size_t from, size_t to) {
    return std::accumulate(dims.data() + from, dims.data() + to, int64_t{1}, std::multiplies());
  };
  std::vector<Slicing> stacks;
  for (size_t inner = dims.size() - 1; inner > 0; --inner) {
    for (size_t first = inner; first-- > 0;)
      stacks.push_back({product(0, first), product(first, inner), product(inner, dims.size())});
  }
  if (lines == Lines::kOfMatrices) stacks.resize(1);
  return stacks;
}

// Without their prints.
std::vector<Printed> ChooseSlicings(const Round& round, int side, Lines lines, const Board& board) {
  const int64_t width = Info(round.dtype).size_bytes;
  std::vector<Printed> chosen;
  int64_t total = 0;
  for (const int tensor : round.tensors[side]) {
    const Item& item = board.items(side)[tensor];
    std::vector<Slicing> slicings;
    for (const Slicing& stack : StacksOf(item, lines)) {
      for (const Slicing& one : {RowsOf(stack), stack}) {
        if (one.length > 1 && one.length * width >= kLineBytesMin && one.lines() <= INT32_MAX &&
            std::ranges::count(slicings, one) == 0)
          slicings.push_back(one);
      }
    }
    if (lines == Lines::kElements) {
      slicings = {{item.size(), 1, 1}};
      if (item.size() > kElementwiseSizeMax || total > kLinesBudget) continue;
    }
    for (const Slicing& slicing : slicings) {
      const uint64_t kind = MixSeed(Scramble(slicing.length) + slicing.inner, item.pattern);
      chosen.push_back({tensor, slicing, {}, kind});
      total += slicing.lines();
    }
  }
  for (int64_t bytes = 2 * kLineBytesMin;
       lines != Lines::kElements && total > kLinesBudget && bytes <= kShortLineBytes; bytes *= 2) {
    std::erase_if(chosen, [&](const Printed& one) {
      const bool goes =
          one.slicing.length * width < bytes && one.slicing.lines() > one.slicing.length;
      total -= goes ? one.slicing.lines() : 0;
      return goes;
    });
  }
  return chosen;
}

void PlanPasses(std::vector<Printed>& printed, const std::vector<Item>& items,
                std::vector<Pass>& passes) {
  for (size_t i = 0; i < printed.size(); ++i) {
    Printed& one = printed[i];
    const Item* item = &items[one.tensor];
    one.prints.resize(one.slicing.lines());
    if (one.slicing.is_rows()) {
      passes.push_back({item, {one.slicing.outer, 1, one.slicing.length}, &one});
    } else if (i > 0 && printed[i - 1].tensor == one.tensor &&
               printed[i - 1].slicing == RowsOf(one.slicing)) {
      passes.back() = {item, one.slicing, &printed[i - 1], &one};
    } else {
      passes.push_back({item, one.slicing, nullptr, &one});
    }
  }
}

// Prints a rectangle of a pass's rows, and adds that to what other threads found.
class RectanglePrinter {
 public:
  RectanglePrinter(DType dtype, bool in_order, std::mutex& mutex)
      : dtype_(dtype), width_(Info(dtype).size_bytes), in_order_(in_order), mutex_(mutex) {}

  void Print(const Pass& pass, int64_t top, int64_t rows, int64_t left, int64_t columns) {
    const Slicing& stack = pass.columns;
    const int64_t block = std::max(kPrintedBlockElements, pass.item->values().BlockElements());
    const int64_t batch = columns == stack.inner ? std::max<int64_t>(1, block / columns) : 1;
    const bool sums_columns = pass.of_columns != nullptr;
    sums_.assign(sums_columns ? 2 * columns : 0, 0);
    std::vector<uint64_t> of_rows(rows);
    const char* bytes = nullptr;
    for (int64_t row = top, end = 0; row < top + rows; row = end) {
      if ((row - top) % batch == 0) {
        const int64_t count = std::min(batch, top + rows - row) * columns;
        bytes = reader_.Read(*pass.item, row * stack.inner + left, count, dtype_).data();
      }
      // As far as the batch and the matrix go.
      end = std::min(
          {top + rows, row + batch - (row - top) % batch, row + stack.length - row % stack.length});
      if (in_order_) {
        end = row + 1;
        of_rows[row - top] = PrintInOrder(bytes, row % stack.length, left, columns);
      } else {
        uint32_t* low = sums_columns ? sums_.data() : nullptr;
        PrintRows(bytes, end - row, columns, width_, &of_rows[row - top], low,
                  sums_columns ? low + columns : nullptr);
      }
      bytes += (end - row) * columns * width_;
      if (sums_columns && (end % stack.length == 0 || end == top + rows))
        FlushColumns(&pass.of_columns->prints[row / stack.length * stack.inner + left], columns);
    }
    const std::lock_guard lock(mutex_);
    for (int64_t i = 0; pass.of_rows != nullptr && i < rows; ++i)
      pass.of_rows->prints[top + i] = AddPrints(pass.of_rows->prints[top + i], of_rows[i]);
  }

 private:
  uint64_t PrintInOrder(const char* bytes, int64_t row, int64_t left, int64_t columns) {
    uint64_t print = 0;
    for (int64_t i = 0; i < columns; ++i) {
      print = AddPrints(print, PrintAt(bytes + i * width_, width_, left + i));
      if (sums_.empty()) continue;
      const uint64_t in_column = PrintAt(bytes + i * width_, width_, row);
      sums_[i] += in_column;
      sums_[columns + i] += in_column >> 32;
    }
    return print;
  }

  void FlushColumns(uint64_t* prints, int64_t columns) {
    const std::lock_guard lock(mutex_);
    for (int64_t i = 0; i < columns; ++i)
      prints[i] = AddPrints(prints[i], uint64_t{sums_[columns + i]} << 32 | sums_[i]);
    std::ranges::fill(sums_, 0);
  }

  DType dtype_;
  int64_t width_;
  bool in_order_;
  std::mutex& mutex_;
  TileReader reader_;
  // The low halves of the columns' prints, and then the high halves.
  std::vector<uint32_t> sums_;
};

}  // namespace

std::array<std::vector<Printed>, 2> PrintLines(const Round& round, Lines lines,
                                               const Board& board) {
  constexpr int64_t kTaskElements = int64_t{2} << 20;
  constexpr int64_t kTaskRowsMax = 1 << 16;
  std::array<std::vector<Printed>, 2> printed = {ChooseSlicings(round, kActual, lines, board),
                                                 ChooseSlicings(round, kExpected, lines, board)};
  if (printed[kActual].empty() || printed[kExpected].empty()) return {};
  std::vector<Pass> passes;
  for (const int side : {kActual, kExpected}) PlanPasses(printed[side], board.items(side), passes);
  struct Task {
    const Pass* pass;
    int64_t top, rows, left, columns;
  };
  std::vector<Task> tasks;
  for (const Pass& pass : passes) {
    const Slicing all = RowsOf(pass.columns);
    const int64_t columns = std::min(all.length, kPrintedBlockElements);
    const int64_t rows = std::min(kTaskElements / columns, kTaskRowsMax);
    for (int64_t top = 0; top < all.outer; top += rows) {
      for (int64_t left = 0; left < all.length; left += columns) {
        tasks.push_back({&pass, top, std::min(rows, all.outer - top), left,
                         std::min(columns, all.length - left)});
      }
    }
  }
  std::mutex mutex;
  std::vector printers(WorkerCount(),
                       RectanglePrinter(round.dtype, lines == Lines::kInOrder, mutex));
  ParallelFor(std::ssize(tasks), [&](int64_t at, int worker) {
    if (worker == 0) board.Report("reading", at, std::ssize(tasks));
    const Task& task = tasks[at];
    printers[worker].Print(*task.pass, task.top, task.rows, task.left, task.columns);
  });
  return printed;
}

std::vector<uint64_t> PrintPlaces(const Piece& piece, int side, int64_t lines_max,
                                  const Board& board) {
  const Slicing& slicing = piece.slicing[side];
  const Item& actual = board.ItemOf(piece, kActual);
  const int64_t width = actual.values().width();
  const int64_t skipped = std::max<int64_t>(0, CountOf(piece.lines) - lines_max) / 2;
  Piece whole = {piece.tensor,
                 {slicing, slicing},
                 Slice(piece.lines, skipped, lines_max),
                 {{{0, 0}, slicing.length}}};
  std::vector<uint64_t> prints(slicing.length);
  TileReader reader;
  const auto add = [&](const Piece& tile, int64_t first_line, int64_t first_place) {
    const char* bytes = reader.Read(board.ItemOf(piece, side), tile, side, actual.dtype()).data();
    const bool rows = slicing.is_rows();
    const int64_t down = CountOf(rows ? tile.lines : tile.places);
    const int64_t across = CountOf(rows ? tile.places : tile.lines);
    for (int64_t i = 0; i < down; ++i) {
      for (int64_t j = 0; j < across; ++j, bytes += width)
        prints[first_place + (rows ? j : i)] += PrintAt(bytes, width, first_line + (rows ? i : j));
    }
    return true;
  };
  EveryTile(whole, ShapeOfTiles(whole, kPrintedBlockElements), add);
  return prints;
}

uint64_t PrintOfAll(const Item& item, DType dtype) {
  uint64_t print = 0;
  TileReader reader;
  for (int64_t start = 0; start < item.size(); start += kPrintedBlockElements) {
    ThrowIfInterrupted();
    const int64_t count = std::min(kPrintedBlockElements, item.size() - start);
    uint64_t of_block = 0;
    PrintRows(reader.Read(item, start, count, dtype).data(), 1, count, Info(dtype).size_bytes,
              &of_block, nullptr, nullptr);
    print = AddPrints(print, of_block);
  }
  return print;
}

}  // namespace shardcheck::rearranged
