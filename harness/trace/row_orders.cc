#include "harness/trace/row_orders.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace shardcheck {
namespace {

Shape RowsFrom(int64_t start, int64_t count) {
  Shape rows(count);
  std::iota(rows.begin(), rows.end(), start);
  return rows;
}

Shape Inverse(const Shape& rows) {
  Shape inverse(rows.size());
  for (int64_t row = 0; row < std::ssize(rows); ++row) inverse[rows[row]] = row;
  return inverse;
}

void AddGroupings(const std::vector<Shape>& parts, const std::string& name,
                  std::vector<RowOrder>& orders) {
  for (int64_t groups = 2; groups <= std::ssize(parts.back()); ++groups) {
    if (std::ssize(parts.back()) % groups != 0) continue;
    const Shape rows = Interleaved(parts, groups);
    orders.push_back({fmt::format("interleave, in {} groups, {}", groups, name), rows});
    orders.push_back(
        {fmt::format("join, from {} interleaved groups, {}", groups, name), Inverse(rows)});
  }
}

}  // namespace

std::vector<RowOrder> RotaryOrders(int64_t length, int64_t head, int64_t rotated) {
  if (head < 4 || head % 2 != 0 || length % head != 0) return {};
  Shape rows = RowsFrom(0, length);
  for (int64_t row = 0; row < rotated; ++row)
    rows[row] = row / head * head + row % 2 * (head / 2) + row % head / 2;
  const std::string where = rotated == length ? "" : fmt::format(" up to row {}", rotated);
  return {{fmt::format("permute from halves to neighbouring pairs, by heads of {} rows{}, in", head,
                       where),
           rows},
          {fmt::format("permute from neighbouring pairs to halves, by heads of {} rows{}, in", head,
                       where),
           Inverse(rows)}};
}

Shape Interleaved(const std::vector<Shape>& parts, int64_t groups) {
  Shape rows;
  for (int64_t group = 0; group < groups; ++group) {
    for (const Shape& part : parts) {
      const int64_t each = std::ssize(part) / groups;
      rows.insert(rows.end(), part.begin() + group * each, part.begin() + (group + 1) * each);
    }
  }
  return rows;
}

std::vector<RowOrder> FusedOrders(int64_t length) {
  std::vector<RowOrder> orders;
  if (const int64_t half = length / 2; half > 0 && length % 2 == 0) {
    orders.push_back(
        {"swap the halves of", Interleaved({RowsFrom(half, half), RowsFrom(0, half)}, 1)});
    AddGroupings({RowsFrom(0, half), RowsFrom(half, half)}, "the halves of", orders);
  }
  for (int64_t kv = length / 3; kv > 0; --kv) {
    if (length % kv != 0) continue;
    const int64_t q = length - 2 * kv;
    const std::vector<Shape> parts = {RowsFrom(0, q), RowsFrom(q, kv), RowsFrom(q + kv, kv)};
    const std::string name = fmt::format("Q, K and V ({}, {} and {} rows) of", q, kv, kv);
    AddGroupings(parts, name, orders);
    for (std::string order = "012"; std::ranges::next_permutation(order).found;) {
      std::vector<Shape> reordered;
      std::string letters;
      for (const char part : order) {
        reordered.push_back(parts[part - '0']);
        letters += std::string_view("QKV")[part - '0'];
      }
      const Shape rows = Interleaved(reordered, 1);
      orders.push_back({fmt::format("put in the order {} the {}", letters, name), rows});
      orders.push_back(
          {fmt::format("take from the order {} the {}", letters, name), Inverse(rows)});
    }
  }
  return orders;
}

}  // namespace shardcheck
