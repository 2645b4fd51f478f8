#include <ATen/ops/empty_like.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "harness/libtorch/reference/convert.h"
#include "harness/libtorch/reference/require.h"
#include "shardcheck/sharding.h"

// Ranks exchange their layouts with their values, and then each reassembles alone. So the
// collectives match whatever the ranks hold, and a disagreement is an error on all of them and not
// a hang.

namespace shardcheck {
namespace {

class PartWriter {
 public:
  void Word(int64_t word) { bytes_.append(reinterpret_cast<const char*>(&word), sizeof(word)); }

  void Words(const Shape& words) {
    Word(std::ssize(words));
    for (const int64_t word : words) Word(word);
  }

  void Text(std::string_view text) {
    Word(std::ssize(text));
    bytes_ += text;
  }

  void Part(const LocalTensor& part) {
    const Tensor local = FromTorch(part.local);
    Word(static_cast<int64_t>(local.dtype()));
    Words(local.shape());
    Text(local.bytes());
    Words(part.shape);
    const auto* layout = std::get_if<OnMesh>(&part.layout);
    Word(layout != nullptr);
    if (layout == nullptr) return;
    Words(layout->mesh);
    Word(layout->coordinate.has_value());
    if (layout->coordinate) Words(*layout->coordinate);
    Word(std::ssize(layout->placements));
    // The number of words tells the kinds of placement apart.
    for (const Placement& placement : layout->placements) {
      if (const auto* shard = std::get_if<Shard>(&placement)) {
        Words({shard->dim, shard->split_factor});
      } else if (const auto* partial = std::get_if<Partial>(&placement)) {
        Words({static_cast<int64_t>(partial->reduce)});
      } else {
        Words({});
      }
    }
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

// Reads what a PartWriter wrote.
class PartReader {
 public:
  explicit PartReader(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  int64_t Word() {
    int64_t word = 0;
    std::memcpy(&word, Take(sizeof(word)).data(), sizeof(word));
    return word;
  }

  Shape Words() {
    Shape words;
    for (int64_t left = Word(); left > 0; --left) words.push_back(Word());
    return words;
  }

  std::string Text() { return std::string(Take(Word())); }

  LocalTensor Part() {
    // Braces evaluate in order.
    LocalTensor part{ToTorch(Tensor{static_cast<DType>(Word()), Words(), Text()}), Words()};
    if (Word() == 0) return part;
    OnMesh layout{Words()};
    if (Word() != 0) layout.coordinate = Words();
    for (int64_t left = Word(); left > 0; --left) {
      const Shape words = Words();
      Placement& placement = layout.placements.emplace_back();
      if (words.size() == 1) placement = Partial{static_cast<Partial::Reduce>(words[0])};
      if (words.size() == 2) placement = Shard{words[0], words[1]};
    }
    part.layout = std::move(layout);
    return part;
  }

 private:
  std::string_view Take(size_t count) {
    if (count > rest_.size()) throw std::runtime_error("a gathered part arrived cut short");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
};

// Requires the same length on every rank.
std::vector<std::string> AllGatherEqual(const Context& context, const std::string& bytes) {
  std::vector<at::Tensor> inputs = {
      ToTorch(Tensor(DType::kUInt8, {std::ssize(bytes)}, bytes)).to(context.device)};
  std::vector<std::vector<at::Tensor>> outputs(1);
  for (int rank = 0; rank < context.world; ++rank) outputs[0].push_back(at::empty_like(inputs[0]));
  context.backend->allgather(outputs, inputs)->wait();
  std::vector<std::string> gathered;
  for (const at::Tensor& output : outputs[0]) gathered.push_back(FromTorch(output).bytes());
  return gathered;
}

std::vector<std::string> AllGatherBytes(const Context& context, const std::string& bytes) {
  Require(context.backend.defined(), "the context has no backend to gather through");
  PartWriter sized;
  sized.Text(bytes);
  PartWriter length;
  length.Word(std::ssize(sized.bytes()));
  int64_t longest = 0;
  for (const std::string& word : AllGatherEqual(context, length.bytes())) {
    longest = std::max(longest, PartReader(word).Word());
  }
  std::string padded = sized.bytes();
  padded.resize(longest);
  std::vector<std::string> gathered = AllGatherEqual(context, padded);
  for (std::string& message : gathered) message = PartReader(message).Text();
  return gathered;
}

}  // namespace

at::Tensor Gather(const Context& context, const LocalTensor& part) {
  PartWriter writer;
  writer.Part(part);
  std::vector<LocalTensor> parts;
  for (const std::string& message : AllGatherBytes(context, writer.bytes())) {
    parts.push_back(PartReader(message).Part());
  }
  return Reassemble(parts).to(part.local.device());
}

StateDict Gather(const Context& context, const LocalStateDict& parts) {
  PartWriter writer;
  for (const auto& [key, part] : parts) {
    writer.Text(key);
    writer.Part(part);
  }
  std::map<std::string, std::map<int, LocalTensor>> by_key;
  const std::vector<std::string> messages = AllGatherBytes(context, writer.bytes());
  for (int rank = 0; rank < context.world; ++rank) {
    for (PartReader reader(messages[rank]); !reader.done();) {
      auto& by_rank = by_key[reader.Text()];
      by_rank[rank] = reader.Part();
    }
  }
  StateDict state;
  for (const auto& [key, by_rank] : by_key) {
    std::vector<LocalTensor> in_order;
    for (int rank = 0; rank < context.world; ++rank) {
      Require(by_rank.contains(rank), "rank ", by_rank.begin()->first, " has '", key,
              "', but rank ", rank, " does not");
      in_order.push_back(by_rank.at(rank));
    }
    try {
      state[key] = Reassemble(in_order).to(parts.at(key).local.device());
    } catch (const std::invalid_argument& error) {
      Refuse("'", key, "': ", error.what());
    }
  }
  return state;
}

}  // namespace shardcheck
