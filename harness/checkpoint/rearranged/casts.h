// EXPECTED's values are compared as ACTUAL's dtype would hold them.
#pragma once

#include "harness/checkpoint/rearranged/piece.h"

namespace shardcheck::rearranged {

// Whether `type` may hold a cast of the item: floats of floats, and integers of integers that fit.
bool MayCast(const Item& item, const ElementType& type);

// Floats round to nearest, with ties to even.
void CastElements(const char* from, DType from_dtype, int64_t count, char* to, DType to_dtype);

// A range of the item's row-major elements, as `dtype` holds them.
std::string ReadAs(const Item& item, DType dtype, int64_t start, int64_t count);

// One element. Equal numbers have equal text, whatever their dtypes.
std::string SpellValue(std::string_view bytes, const ElementType& type);

}  // namespace shardcheck::rearranged
