#pragma once

#include <cstdint>
#include <vector>

namespace shardcheck {

// Consecutive indices.
struct Span {
  int64_t start;
  int64_t count;

  bool operator==(const Span&) const = default;
};

// A list of indices, kept as spans: a flat shard of a real model has millions.
class Indices {
 public:
  Indices() = default;
  explicit Indices(Span span) { Append(span); }

  int64_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  bool empty() const { return ends_.empty(); }
  // None is empty, and none continues the one before it.
  const std::vector<Span>& spans() const { return spans_; }
  // Requires a position in the list.
  int64_t operator[](int64_t position) const;
  // The `count` indices from `position` on. Requires that the list has them.
  Indices Part(int64_t position, int64_t count) const;

  void Append(Span span);

  bool operator==(const Indices&) const = default;

 private:
  size_t SpanAt(int64_t position) const;

  std::vector<Span> spans_;
  // For each span, how many indices it and those before it have.
  std::vector<int64_t> ends_;
};

}  // namespace shardcheck
