// Chooses, for each line of ACTUAL, one of EXPECTED's lines that have its print.
#pragma once

#include <span>

#include "harness/checkpoint/rearranged/prints.h"

namespace shardcheck::rearranged {

// A line of one of the *holders*, which are EXPECTED's tensors as they were cut.
struct Origin {
  bool known() const { return holder >= 0; }
  auto operator<=>(const Origin&) const = default;

  int32_t holder = -1;
  int32_t line = 0;
};

class PrintIndex {
 public:
  // The holders must outlive the index.
  explicit PrintIndex(const std::vector<Printed>& holders);

  const std::vector<Printed>& holders() const { return holders_; }
  // The lines that have a print, in order.
  std::span<const Origin> Find(uint64_t print) const;

 private:
  size_t BucketOf(uint64_t print) const;
  uint64_t PrintOf(Origin origin) const { return holders_[origin.holder].prints[origin.line]; }

  const std::vector<Printed>& holders_;
  int shift_;
  // Where each bucket starts in `origins_`, within which they are ordered by their prints.
  std::vector<uint32_t> starts_;
  std::vector<Origin> origins_;
};

struct Choice {
  // For each line.
  std::vector<Origin> origins;
  // The holders that some line can only have come from.
  std::vector<int32_t> sure_holders;
};

// Where lines repeat, it continues the pattern of the tensor's other lines or of its kind, and uses
// no line twice while an equal one is unused. Lines of zeros are only taken from holders that the
// tensor has other lines of.
std::vector<Choice> Choose(const std::vector<Printed>& seekers, const PrintIndex& index);

}  // namespace shardcheck::rearranged
