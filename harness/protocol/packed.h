#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "harness/protocol/report.h"

namespace shardcheck {

// Writes numbers and text for another process on this kind of machine.
class Packer {
 public:
  template <typename T>
  void Word(T value) {
    const auto word = static_cast<int64_t>(value);
    bytes_.append(reinterpret_cast<const char*>(&word), sizeof(word));
  }

  void Words(const Shape& words) {
    Word(words.size());
    for (const int64_t word : words) Word(word);
  }

  void Text(std::string_view text) {
    Word(text.size());
    bytes_ += text;
  }

  const std::string& bytes() const { return bytes_; }
  std::string Take() { return std::exchange(bytes_, {}); }

 private:
  std::string bytes_;
};

// Reads what a Packer wrote, in the same order. Asserts that it is there.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  template <typename T = int64_t>
  T Word() {
    int64_t word = 0;
    std::memcpy(&word, Take(sizeof(word)).data(), sizeof(word));
    return static_cast<T>(word);
  }

  Shape Words() {
    Shape words;
    for (int64_t left = Word(); left > 0; --left) words.push_back(Word());
    return words;
  }

  std::string Text() { return std::string(Take(Word())); }

 private:
  std::string_view Take(size_t count);

  std::string_view rest_;
};

// Requires layouts that are Whole, OnMesh or Segments.
std::string PackHoldings(const std::vector<Holding>& holdings);

// Requires what PackHoldings returned.
std::vector<Holding> UnpackHoldings(std::string_view bytes);

}  // namespace shardcheck
