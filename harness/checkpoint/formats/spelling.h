#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/checkpoint/formats/pickle.h"

namespace shardcheck {

std::string SpellFloat(double value);
// In quotes.
std::string SpellText(std::string_view text);

// Spells the objects of one pickle as text that is equal when they are. Tuples read as lists, since
// some writers turn one into the other; sets and dicts are sorted; long bytes become a hash.
class Speller {
 public:
  explicit Speller(const Pickle& pickle);

  // Unreadable for an object that holds a tensor, or that is too deep or too large to spell.
  std::variant<Literal, Unreadable> Spell(Pickled value);

 private:
  std::string Text(Pickled value);
  std::string Items(Pickled container);
  std::string Object(Pickled object);

  // The containers that are being spelt, outermost first.
  std::vector<uint32_t> open_;
  // Shared objects can make a small pickle's text endless.
  int64_t bytes_left_;
  const char* obstacle_ = nullptr;
};

struct SpeltFloats {
  std::vector<double> floats;
  // The text with one mark for each float.
  std::string rest;
};

// Takes the floats out of what a Speller wrote, however deep they lie. They are exact.
SpeltFloats SplitFloats(std::string_view text);

}  // namespace shardcheck
