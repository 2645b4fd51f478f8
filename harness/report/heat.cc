#include "harness/report/heat.h"

#include <algorithm>
#include <cmath>

#include "harness/core/layout/assemble.h"

namespace shardcheck {
namespace {

constexpr int64_t kHeatRowsMax = 32;
constexpr int64_t kHeatColumnsMax = 64;
// Each element is visited by itself.
constexpr int64_t kHeatElementsMax = 1 << 22;

// Infinite where a side is not finite, and 0 within the tolerance.
double ErrorBeyond(Number expected, Number actual, const Tolerance& tolerance) {
  const bool both_nan = std::isnan(std::abs(expected)) && std::isnan(std::abs(actual));
  if (expected == actual || both_nan) return 0;
  const double error = std::abs(actual - expected);
  if (!std::isfinite(error)) return HUGE_VAL;
  return error <= tolerance.atol + tolerance.rtol * std::abs(expected) ? 0 : error;
}

Json EncodeGrid(const std::string& key, const Tensor& whole, const std::vector<Piece>& pieces,
                const Tolerance& tolerance) {
  const int64_t height = whole.shape().empty() ? 1 : whole.shape().front();
  const int64_t width = whole.size() / height;
  const int64_t rows = std::min(height, kHeatRowsMax);
  const int64_t columns = std::min(width, kHeatColumnsMax);
  std::vector<double> errors(rows * columns, -1);
  std::vector<int> ranks(rows * columns, 0);
  for (const Piece& piece : pieces) {
    for (int64_t i = 0; i < piece.values.size(); ++i) {
      const int64_t position = piece.region.Position(i);
      const int64_t cell =
          position / width * rows / height * columns + position % width * columns / width;
      const double error = ErrorBeyond(whole.At(position), piece.values.At(i), tolerance);
      if (error <= errors[cell]) continue;
      errors[cell] = error;
      ranks[cell] = piece.ranks.front();
    }
  }
  // JSON has no infinity.
  std::replace(errors.begin(), errors.end(), HUGE_VAL, -1.0);
  return {{"key", key},         {"shape", whole.shape()}, {"rows", rows},
          {"columns", columns}, {"errors", errors},       {"ranks", ranks}};
}

}  // namespace

std::optional<Json> EncodeHeat(const Failure& failure) {
  const Finding& finding = failure.finding();
  const Attempt& attempt = failure.attempt;
  if (finding.kind() != Kind::kValues || finding.keys.empty() || finding.ranks.empty() ||
      !attempt.failed_check) {
    return std::nullopt;
  }
  const std::string& key = finding.keys.front();
  const std::string& name = FindProperty(failure.smallest.property).result;
  if (attempt.plan.checks[*attempt.failed_check].expected.report != name) return std::nullopt;
  const Report* expected = attempt.reference().ranks.front().Find(name);
  const Holding* want = expected != nullptr ? expected->Find(key) : nullptr;
  if (want == nullptr || !want->local || want->local->size() == 0) return std::nullopt;
  if (want->local->size() > kHeatElementsMax) return std::nullopt;
  std::vector<LocalShard> shards;
  for (const Sighting& sighting : Sightings(attempt.sharded(), name)) {
    const Holding* held = sighting.report->Find(key);
    if (held == nullptr) continue;
    if (!held->local) return std::nullopt;
    shards.push_back({sighting.rank, &held->layout, &*held->local});
  }
  const auto assembled = Assemble(want->shape, shards);
  const auto* pieces = std::get_if<std::vector<Piece>>(&assembled);
  if (pieces == nullptr) return std::nullopt;
  return EncodeGrid(key, *want->local, *pieces, attempt.tolerances.at(key));
}

}  // namespace shardcheck
