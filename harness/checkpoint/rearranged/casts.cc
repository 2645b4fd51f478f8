#include "harness/checkpoint/rearranged/casts.h"

#include <cstring>
#include <map>
#include <mutex>

#include "harness/checkpoint/rearranged/kernels.h"

namespace shardcheck::rearranged {
namespace {

bool IsInteger(const ElementType& type) {
  return type.numeric && Info(type.dtype).family < Family::kFloat;
}

bool IsFloat(const ElementType& type) {
  return type.numeric && Info(type.dtype).family == Family::kFloat;
}

// An integer is extended by its sign.
uint64_t BitsOf(const char* element, const DTypeInfo& info) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, info.size_bytes);
  const int spare = 64 - 8 * info.size_bytes;
  return info.family == Family::kSigned ? static_cast<int64_t>(bits << spare) >> spare : bits;
}

uint64_t CastBits(uint64_t bits, const DTypeInfo& from, const DTypeInfo& to) {
  return from.family == Family::kFloat ? EncodeFloat(DecodeFloat(bits, from), to) : bits;
}

// For a float of at most 16 bits, each value's cast.
const std::vector<uint64_t>& CastTable(const DTypeInfo& from, const DTypeInfo& to) {
  static std::mutex mutex;
  static std::map<std::pair<DType, DType>, std::vector<uint64_t>> tables;
  const std::lock_guard lock(mutex);
  std::vector<uint64_t>& table = tables[{from.dtype, to.dtype}];
  while (table.size() >> (8 * from.size_bytes) == 0)
    table.push_back(CastBits(table.size(), from, to));
  return table;
}

template <typename From, typename To>
void LookUp(const std::vector<uint64_t>& table, const char* from, int64_t count, char* to) {
  for (int64_t i = 0; i < count; ++i) {
    From bits;
    std::memcpy(&bits, from + i * sizeof(From), sizeof(From));
    const auto cast = static_cast<To>(table[bits]);
    std::memcpy(to + i * sizeof(To), &cast, sizeof(To));
  }
}

template <typename From>
auto LookUpFor(int width) {
  return width == 1   ? LookUp<From, uint8_t>
         : width == 2 ? LookUp<From, uint16_t>
         : width == 4 ? LookUp<From, uint32_t>
                      : LookUp<From, uint64_t>;
}

bool FitsIn(const Item& item, const DTypeInfo& to) {
  const DTypeInfo& from = Info(item.dtype());
  const int64_t block = item.values().BlockElements();
  for (int64_t start = 0; start < item.size(); start += block) {
    const std::string bytes = ReadAs(item, from.dtype, start, std::min(block, item.size() - start));
    for (size_t at = 0; at < bytes.size(); at += from.size_bytes) {
      const uint64_t bits = BitsOf(&bytes[at], from);
      const bool changes_sign = bits >> 63 != 0 && from.family != to.family;
      if (BitsOf(reinterpret_cast<const char*>(&bits), to) != bits || changes_sign) return false;
    }
  }
  return true;
}

}  // namespace

bool MayCast(const Item& item, const ElementType& type) {
  if (item.type() == &type || (IsFloat(*item.type()) && IsFloat(type))) return true;
  return IsInteger(*item.type()) && IsInteger(type) && FitsIn(item, Info(type.dtype));
}

void CastElements(const char* from, DType from_dtype, int64_t count, char* to, DType to_dtype) {
  const std::pair cast = {from_dtype, to_dtype};
  if (cast == std::pair(DType::kFloat32, DType::kBFloat16))
    return Float32ToBFloat16(from, count, to);
  if (cast == std::pair(DType::kFloat32, DType::kFloat16)) return Float32ToFloat16(from, count, to);
  if (cast == std::pair(DType::kBFloat16, DType::kFloat32))
    return BFloat16ToFloat32(from, count, to);
  const DTypeInfo& source = Info(from_dtype);
  const DTypeInfo& target = Info(to_dtype);
  if (source.family == Family::kFloat && source.size_bytes <= 2) {
    const auto look_up = source.size_bytes == 1 ? LookUpFor<uint8_t>(target.size_bytes)
                                                : LookUpFor<uint16_t>(target.size_bytes);
    return look_up(CastTable(source, target), from, count, to);
  }
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t bits = CastBits(BitsOf(from + i * source.size_bytes, source), source, target);
    std::memcpy(to + i * target.size_bytes, &bits, target.size_bytes);
  }
}

std::string ReadAs(const Item& item, DType dtype, int64_t start, int64_t count) {
  std::string own(count * item.values().width(), '\0');
  item.values().Read(start, count, own.data());
  if (dtype == item.dtype()) return own;
  std::string cast(count * Info(dtype).size_bytes, '\0');
  CastElements(own.data(), item.dtype(), count, cast.data(), dtype);
  return cast;
}

std::string SpellValue(std::string_view bytes, const ElementType& type) {
  const DTypeInfo& info = Info(type.dtype);
  if (info.family == Family::kComplex) {
    const Number value = Tensor(type.dtype, {}, std::string(bytes)).At(0);
    return value == 0.0 ? "0" : fmt::format("{}{:+}j", value.real(), value.imag());
  }
  const uint64_t bits = BitsOf(bytes.data(), info);
  if (!type.numeric) return bits == 0 ? "0" : fmt::format("{:#x} in {}", bits, type.name);
  if (info.family == Family::kFloat) return fmt::format("{}", DecodeFloat(bits, info));
  return info.family == Family::kSigned ? std::to_string(static_cast<int64_t>(bits))
                                        : std::to_string(bits);
}

}  // namespace shardcheck::rearranged
