// Anchors are a few bytes of the actual values, taken at even steps. One pass over the expected
// values finds where each came from, and a tensor is then followed from its start, run by run.

#include "harness/core/compare/runs.h"

#include <algorithm>
#include <bitset>
#include <cstring>
#include <map>
#include <memory>
#include <unordered_map>

#include "harness/core/base/interrupt.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

constexpr int64_t kScanElements = 1 << 16;
constexpr int64_t kAnchorsMax = 1 << 18;
// Up to this many values, searching all of them costs less than starting the command.
constexpr int64_t kSearchedAtOnceMax = 1 << 20;
// A tensor in more runs than there are ranks in a large job was scrambled in some other way.
constexpr size_t kRunsMax = 1024;
constexpr size_t kOriginsMax = 4;

struct Position {
  size_t tensor;
  int64_t index;

  bool operator==(const Position&) const = default;
};

struct Run {
  Position origin;
  int64_t count;
};

class RunFinder {
 public:
  explicit RunFinder(const std::vector<WrongTensor>& tensors)
      : tensors_(tensors), width_(tensors.front().actual->width()), origins_(tensors.size()) {
    for (const WrongTensor& tensor : tensors) total_ += tensor.actual->size();
    // One float32 is enough of an anchor among few values, and lets the shortest runs be found.
    const int64_t bytes = total_ <= kScanElements ? 4 : 8;
    window_ = std::max<int64_t>(1, bytes / width_);
  }

  // Whether values near some wrong ones are anywhere else. A moved run of twice the anchors' step
  // holds an anchor wherever it lands, so this reads about the square root of the whole.
  bool Probe(const WrongTensor& wrong) {
    if (total_ <= kSearchedAtOnceMax) return true;
    const int64_t step = std::clamp<int64_t>(total_ / 1024, 1, 1 << 18);
    DropAnchors(step);
    const auto tensor = static_cast<size_t>(&wrong - tensors_.data());
    for (const int64_t start : {wrong.errors.first, wrong.errors.absolute.index}) {
      Scan(tensor, start, std::min(wrong.expected->size(), start + step + window_));
    }
    return std::any_of(origins_.begin(), origins_.end(),
                       [](const auto& of) { return !of.empty(); });
  }

  void Search() {
    DropAnchors(total_ / kAnchorsMax + 1);
    for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
      const TensorSource& expected = *tensors_[tensor].expected;
      Scan(tensor, 0, expected.size());
      // A small tensor that moved into a large one may hold no anchor there.
      if (expected.size() >= window_) heads_.emplace(KeyAt(expected, 0), tensor);
    }
  }

  // The runs that are out of place. Nothing unless they and zeros account for every wrong value.
  std::optional<std::vector<Run>> Follow(size_t tensor) const {
    const TensorSource& actual = *tensors_[tensor].actual;
    std::vector<Run> moved;
    int64_t count = 0;
    size_t runs = 0;
    for (int64_t at = 0; at < actual.size(); ++runs) {
      const Run run = LongestRun({tensor, at});
      const int64_t padding = run.count == 0 ? CountZeros(actual, at) : 0;
      if (run.count + padding == 0 || runs == kRunsMax) return std::nullopt;
      if (run.count > 0 && run.origin != Position{tensor, at}) {
        moved.push_back(run);
        count += run.count;
      }
      at += run.count + padding;
    }
    // Any value is a run of one, and where few values occur, any short run is found somewhere.
    if (moved.empty() || count < 2 * std::ssize(moved)) return std::nullopt;
    const Run& longest = *std::max_element(moved.begin(), moved.end(),
                                           [](auto& a, auto& b) { return a.count < b.count; });
    if (!AreVaried(*tensors_[longest.origin.tensor].expected, longest.origin.index,
                   longest.count) ||
        2 * tensors_[tensor].errors.count < count || tensors_[tensor].errors.count < 2) {
      return std::nullopt;
    }
    return moved;
  }

 private:
  static constexpr int kFilterBits = 22;

  uint64_t KeyOf(const char* bytes) const {
    uint64_t key = 0;
    std::memcpy(&key, bytes, sizeof(key));
    return window_ * width_ == 4 ? key & UINT32_MAX : key;
  }

  uint64_t KeyAt(const TensorSource& source, int64_t index) const {
    std::array<char, 16> bytes = {};
    source.Read(index, window_, bytes.data());
    return KeyOf(bytes.data());
  }

  static size_t SlotOf(uint64_t key) { return key * 0x9E3779B97F4A7C15 >> (64 - kFilterBits); }

  void DropAnchors(int64_t step) {
    anchors_.clear();
    filter_->reset();
    for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
      ThrowIfInterrupted();
      origins_[tensor].clear();
      const int64_t last = tensors_[tensor].actual->size() - window_;
      for (int64_t at = 0; at < last + step && last >= 0; at += step) {
        const uint64_t key = KeyAt(*tensors_[tensor].actual, std::min(at, last));
        if (key == 0 || anchors_[key].size() == kOriginsMax) continue;
        anchors_[key].push_back({tensor, std::min(at, last)});
        filter_->set(SlotOf(key));
      }
    }
  }

  // Notes the anchors that equal the expected values from `start` to `end`, but lie elsewhere.
  void Scan(size_t tensor, int64_t start, int64_t end) {
    std::string block((kScanElements + window_) * width_ + sizeof(uint64_t), '\0');
    for (; start + window_ <= end; start += kScanElements) {
      ThrowIfInterrupted();
      const int64_t count = std::min(kScanElements, end - window_ + 1 - start);
      tensors_[tensor].expected->Read(start, count + window_ - 1, block.data());
      for (int64_t i = 0; i < count; ++i) {
        const uint64_t key = KeyOf(&block[i * width_]);
        if ((*filter_)[SlotOf(key)]) NoteOrigin(key, {tensor, start + i});
      }
    }
  }

  void NoteOrigin(uint64_t key, Position origin) {
    const auto found = anchors_.find(key);
    if (found == anchors_.end()) return;
    for (const Position& anchor : found->second) {
      if (anchor == origin) continue;
      std::vector<Position>& origins = origins_[anchor.tensor][anchor.index];
      if (origins.size() < kOriginsMax) origins.push_back(origin);
    }
  }

  // How many of the actual values from `at` on are the expected ones from `origin` on.
  int64_t CountAlike(Position at, Position origin) const {
    const TensorSource& actual = *tensors_[at.tensor].actual;
    const TensorSource& expected = *tensors_[origin.tensor].expected;
    const int64_t most = std::min(actual.size() - at.index, expected.size() - origin.index);
    int64_t alike = 0;
    for (int64_t block = 16; alike < most; block = std::min(8 * block, kScanElements)) {
      ThrowIfInterrupted();
      const int64_t count = std::min(block, most - alike);
      const Tensor have = actual.Read(at.index + alike, count);
      const Tensor want = expected.Read(origin.index + alike, count);
      if (have.bytes() != want.bytes()) {
        const auto end =
            std::mismatch(have.bytes().begin(), have.bytes().end(), want.bytes().begin());
        return alike + (end.first - have.bytes().begin()) / width_;
      }
      alike += count;
    }
    return alike;
  }

  Run LongestRun(Position at) const {
    Run longest{at, CountAlike(at, at)};
    const auto consider = [&](Position origin) {
      // One on the same line as the longest so far is that run again.
      if (origin.index < 0 || origin == longest.origin) return;
      const int64_t count = CountAlike(at, origin);
      if (count > longest.count) longest = {origin, count};
    };
    const auto& origins = origins_[at.tensor];
    if (const auto anchor = origins.lower_bound(at.index); anchor != origins.end()) {
      for (const Position& origin : anchor->second) {
        consider({origin.tensor, origin.index - (anchor->first - at.index)});
      }
    }
    const TensorSource& actual = *tensors_[at.tensor].actual;
    if (at.index + window_ <= actual.size()) {
      const auto head = heads_.find(KeyAt(actual, at.index));
      if (head != heads_.end()) consider({head->second, 0});
    }
    return longest;
  }

  // Padding is shorter than a block.
  int64_t CountZeros(const TensorSource& actual, int64_t at) const {
    const Tensor block = actual.Read(at, std::min(kScanElements, actual.size() - at));
    const size_t bytes = std::min(block.bytes().size(), block.bytes().find_first_not_of('\0'));
    return static_cast<int64_t>(bytes) / width_;
  }

  const std::vector<WrongTensor>& tensors_;
  int64_t width_;
  int64_t total_ = 0;
  // How many values an anchor has.
  int64_t window_ = 1;
  std::unordered_map<uint64_t, std::vector<Position>> anchors_;
  // Rules out most values without a look-up.
  std::unique_ptr<std::bitset<1 << kFilterBits>> filter_ =
      std::make_unique<std::bitset<1 << kFilterBits>>();
  // For each actual tensor, where its anchors occur among the expected values.
  std::vector<std::map<int64_t, std::vector<Position>>> origins_;
  std::unordered_map<uint64_t, size_t> heads_;
};

std::string DescribeRuns(const std::vector<Run>& runs, const std::vector<WrongTensor>& tensors) {
  constexpr size_t kShownRunsMax = 4;
  std::vector<std::string> parts;
  for (size_t i = 0; i < std::min(runs.size(), kShownRunsMax); ++i) {
    const Position& origin = runs[i].origin;
    parts.push_back(fmt::format("{}-{} of '{}'", origin.index, origin.index + runs[i].count - 1,
                                tensors[origin.tensor].key));
  }
  if (runs.size() > kShownRunsMax)
    parts.push_back(fmt::format("{} more", runs.size() - parts.size()));
  return fmt::format(
      "holds runs of flattened values out of place ({}), as flat partitions joined in the wrong "
      "order would leave",
      Join(parts, ", "));
}

}  // namespace

void FindMovedRuns(std::vector<WrongTensor>& tensors) {
  const auto doubt = [](const WrongTensor& tensor) {
    return tensor.cause.empty() ? tensor.errors.count : 0;
  };
  const auto worst = std::max_element(tensors.begin(), tensors.end(),
                                      [&](auto& a, auto& b) { return doubt(a) < doubt(b); });
  if (worst == tensors.end() || !worst->cause.empty()) return;
  RunFinder finder(tensors);
  if (!finder.Probe(*worst)) return;
  finder.Search();
  std::map<size_t, std::vector<Run>> moved;
  size_t count = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (std::optional<std::vector<Run>> runs = finder.Follow(i)) {
      count += runs->size();
      moved[i] = *std::move(runs);
    }
  }
  // One run alone is a shift: partitions change places in twos at least.
  if (count < 2) return;
  for (const auto& [i, runs] : moved) {
    if (tensors[i].cause.empty()) tensors[i].cause = DescribeRuns(runs, tensors);
  }
}

}  // namespace shardcheck
