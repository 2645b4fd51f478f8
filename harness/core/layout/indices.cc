#include "harness/core/layout/indices.h"

#include <algorithm>

#include "harness/core/base/errors.h"

namespace shardcheck {

size_t Indices::SpanAt(int64_t position) const {
  SHARDCHECK_ASSERT(position >= 0 && position < size());
  return std::upper_bound(ends_.begin(), ends_.end(), position) - ends_.begin();
}

int64_t Indices::operator[](int64_t position) const {
  const size_t at = SpanAt(position);
  return spans_[at].start + spans_[at].count - (ends_[at] - position);
}

Indices Indices::Part(int64_t position, int64_t count) const {
  Indices part;
  for (const int64_t end = position + count; position < end;) {
    const int64_t taken = std::min(end, ends_[SpanAt(position)]) - position;
    part.Append({(*this)[position], taken});
    position += taken;
  }
  return part;
}

void Indices::Append(Span span) {
  if (span.count == 0) return;
  if (empty() || spans_.back().start + spans_.back().count != span.start) {
    spans_.push_back({span.start, 0});
    ends_.push_back(size());
  }
  spans_.back().count += span.count;
  ends_.back() += span.count;
}

}  // namespace shardcheck
