#include "harness/checkpoint/rearranged/tiles.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "harness/checkpoint/rearranged/casts.h"
#include "harness/core/base/interrupt.h"

namespace shardcheck::rearranged {
namespace {

constexpr int64_t kStagingBytes = int64_t{256} << 10;
// Reading this many bytes costs about as much as one more system call.
constexpr int64_t kCallBytes = 2048;

// The system copies faster to the start of a cache line.
char* Room(std::vector<char>& buffer, int64_t bytes) {
  constexpr size_t kLine = 64;
  if (buffer.size() < bytes + kLine) buffer = std::vector<char>(bytes + kLine);
  return buffer.data() + -reinterpret_cast<uintptr_t>(buffer.data()) % kLine;
}

void CopyBytes(char* to, const char* from, int64_t bytes) {
  // Interleaved columns come one element at a time, for which a call costs too much.
  if (bytes == 2) {
    std::memcpy(to, from, 2);
  } else if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else {
    std::memcpy(to, from, bytes);
  }
}

// How many of the first rows, each `reach` long, lie close enough to be read at once.
size_t CloseRows(std::span<const int64_t> starts, int64_t reach, int64_t width) {
  size_t count = 1;
  int64_t low = starts[0];
  int64_t high = low;
  for (int64_t i = 1; i < std::ssize(starts); ++i) {
    low = std::min(low, starts[i]);
    high = std::max(high, starts[i]);
    const int64_t bytes = (high - low + reach) * width;
    if (bytes > kStagingBytes) break;
    if (bytes <= (i + 1) * (reach * width + kCallBytes)) count = i + 1;
  }
  return count;
}

}  // namespace

void TileReader::ReadSpans(const TensorSource& source, std::span<const int64_t> starts,
                           std::span<const Span> spans, int64_t pitch, char* out) {
  const int64_t width = source.width();
  int64_t low = INT64_MAX;
  int64_t high = 0;
  for (const Span& span : spans) {
    low = std::min(low, span.offset);
    high = std::max(high, span.offset + span.count);
  }
  const int64_t reach = high - low;
  for (size_t rows = 1; !starts.empty(); starts = starts.subspan(rows)) {
    for (rows = 1; spans.size() == 1 && reach == pitch && rows < starts.size() &&
                   starts[rows] == starts[rows - 1] + reach;)
      ++rows;
    const int64_t adjacent = static_cast<int64_t>(rows) * reach;
    if (spans.size() == 1 && adjacent * width >= 2 * kCallBytes) {
      source.Read(starts[0] + low, adjacent, out);
      out += rows * pitch * width;
      continue;
    }
    rows = CloseRows(starts, reach, width);
    const auto [first, last] = std::ranges::minmax(starts.first(rows));
    char* staged = Room(staging_, (last - first + reach) * width);
    source.Read(first + low, last - first + reach, staged);
    for (const int64_t start : starts.first(rows)) {
      char* to = out;
      for (const Span& span : spans) {
        CopyBytes(to, staged + (start - first + span.offset - low) * width, span.count * width);
        to += span.count * width;
      }
      out += pitch * width;
    }
  }
}

std::string_view TileReader::CastOwn(const Item& item, int64_t count, DType dtype) {
  const size_t bytes = count * Info(dtype).size_bytes;
  if (dtype == item.dtype()) return {Room(own_, 0), bytes};
  char* cast = Room(cast_, static_cast<int64_t>(bytes));
  CastElements(Room(own_, 0), item.dtype(), count, cast, dtype);
  return {cast, bytes};
}

std::string_view TileReader::Read(const Item& item, int64_t start, int64_t count, DType dtype) {
  item.values().Read(start, count, Room(own_, count * item.values().width()));
  return CastOwn(item, count, dtype);
}

std::string_view TileReader::Read(const Item& item, const Piece& tile, int side, DType dtype) {
  const Slicing& slicing = tile.slicing[side];
  const bool rows = slicing.is_rows();
  std::vector<int64_t> starts;
  for (const Run& run : rows ? tile.lines : tile.places) {
    for (int64_t i = run.start[side]; i < run.start[side] + run.count; ++i)
      starts.push_back(i * (rows ? slicing.length : slicing.inner));
  }
  std::vector<Span> spans;
  int64_t pitch = 0;
  for (const Run& run : rows ? tile.places : tile.lines) {
    for (int64_t at = run.start[side], end = at + run.count; at < end;) {
      const Span span = {rows ? at : slicing.Start(at),
                         rows ? end - at : std::min(end - at, slicing.inner - at % slicing.inner)};
      if (!spans.empty() && spans.back().offset + spans.back().count == span.offset) {
        spans.back().count += span.count;
      } else {
        spans.push_back(span);
      }
      at += span.count;
    }
    pitch += run.count;
  }
  const int64_t width = item.values().width();
  char* out = Room(own_, std::ssize(starts) * pitch * width);
  for (std::span<const Span> rest = spans; !rest.empty();) {
    size_t near = 0;
    int64_t elements = 0;
    for (int64_t low = INT64_MAX, high = 0; near < rest.size(); elements += rest[near++].count) {
      low = std::min(low, rest[near].offset);
      high = std::max(high, rest[near].offset + rest[near].count);
      if (near > 0 && (high - low) * width > kStagingBytes) break;
    }
    ReadSpans(item.values(), starts, rest.first(near), pitch, out);
    out += elements * width;
    rest = rest.subspan(near);
  }
  return CastOwn(item, std::ssize(starts) * pitch, dtype);
}

TileShape ShapeOfTiles(const Piece& piece, int64_t elements) {
  const bool rows = piece.slicing[0].is_rows();
  const int64_t all_down = CountOf(rows ? piece.lines : piece.places);
  const int64_t all_across = CountOf(rows ? piece.places : piece.lines);
  int64_t across = std::min(all_across, elements);
  if (rows != piece.slicing[1].is_rows()) {
    // The other side reads down the tile, so the tile is about square.
    const auto side = static_cast<int64_t>(std::sqrt(elements));
    across = std::min(across, std::max(2 * side, elements / all_down));
  }
  const int64_t down = std::max<int64_t>(1, elements / across);
  return rows ? TileShape{down, across} : TileShape{across, down};
}

bool EveryTile(const Piece& piece, TileShape shape,
               const std::function<bool(const Piece&, int64_t, int64_t)>& visit) {
  const int64_t lines = CountOf(piece.lines);
  const int64_t places = CountOf(piece.places);
  Piece tile = {.tensor = piece.tensor, .slicing = piece.slicing};
  for (int64_t line = 0; line < lines; line += shape.lines) {
    tile.lines = Slice(piece.lines, line, shape.lines);
    for (int64_t place = 0; place < places; place += shape.places) {
      ThrowIfInterrupted();
      tile.places = Slice(piece.places, place, shape.places);
      if (!visit(tile, line, place)) return false;
    }
  }
  return true;
}

std::optional<std::string> OnlyValue(const Item& item, const Piece& region, DType dtype) {
  constexpr int64_t kTileElements = 1 << 15;
  const size_t width = Info(dtype).size_bytes;
  const std::string value = ReadAs(item, dtype, region.First(0), 1);
  TileReader reader;
  const auto has_only_that = [&](const Piece& tile, int64_t /*line*/, int64_t /*place*/) {
    const std::string_view bytes = reader.Read(item, tile, 0, dtype);
    return bytes.starts_with(value) && bytes.starts_with(bytes.substr(width));
  };
  if (!EveryTile(region, ShapeOfTiles(region, kTileElements), has_only_that)) return std::nullopt;
  return value;
}

}  // namespace shardcheck::rearranged
