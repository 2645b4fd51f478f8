// Reads a piece a rectangle at a time, in memory that does not grow with its size.
#pragma once

#include <functional>

#include "harness/checkpoint/rearranged/piece.h"

namespace shardcheck::rearranged {

// One thread's buffers for one side.
class TileReader {
 public:
  // The elements of `tile` on `side`, as `dtype` holds them. Rows come line by line, and columns
  // place by place. Valid until the next read.
  std::string_view Read(const Item& item, const Piece& tile, int side, DType dtype);
  // Likewise, for a range of row-major positions.
  std::string_view Read(const Item& item, int64_t start, int64_t count, DType dtype);

 private:
  // Consecutive elements, from the start of a row of the tile.
  struct Span {
    int64_t offset;
    int64_t count;
  };

  void ReadSpans(const TensorSource& source, std::span<const int64_t> starts,
                 std::span<const Span> spans, int64_t pitch, char* out);
  std::string_view CastOwn(const Item& item, int64_t count, DType dtype);

  std::vector<char> own_;
  std::vector<char> cast_;
  std::vector<char> staging_;
};

// How many lines and places a part of a piece has at most.
struct TileShape {
  int64_t lines;
  int64_t places;
};

// About `elements` of the piece, in a shape that both sides can read in long runs.
TileShape ShapeOfTiles(const Piece& piece, int64_t elements);

// Calls `visit(tile, first line, first place)` until it returns false, and returns whether it never
// did. Throws Interrupted.
bool EveryTile(const Piece& piece, TileShape shape,
               const std::function<bool(const Piece&, int64_t, int64_t)>& visit);

// The bytes of the one value that a region has as `dtype` holds it, or nothing if it has several.
std::optional<std::string> OnlyValue(const Item& item, const Piece& region, DType dtype);

}  // namespace shardcheck::rearranged
