#include "harness/checkpoint/formats/model_copies.h"

#include <algorithm>
#include <atomic>
#include <set>
#include <unordered_map>

#include "harness/core/base/interrupt.h"
#include "harness/core/base/parallel.h"

namespace shardcheck {
namespace {

bool SameOrCast(const StoredTensor& main, const StoredTensor& other, bool exactly) {
  if (main.shape() != other.shape()) return false;
  if (main.type != other.type && !(main.type->numeric && other.type->numeric)) return false;
  const int64_t size = main.values().size();
  const int64_t block = exactly ? main.values().BlockElements() : 256;
  const int64_t end = exactly ? size : std::min(size, size / 2 + block);
  const bool main_is_wider = main.values().width() > other.values().width();
  for (int64_t start = exactly ? 0 : size / 2; start < end; start += block) {
    ThrowIfInterrupted();
    const int64_t count = std::min(block, end - start);
    const Tensor wide = (main_is_wider ? main : other).values().Read(start, count);
    const Tensor narrow = (main_is_wider ? other : main).values().Read(start, count);
    if (main.type == other.type ? wide != narrow : Cast(wide, narrow.dtype()) != narrow)
      return false;
  }
  return true;
}

// Equal for tied tensors.
auto PlaceOf(const StoredTensor& tensor) {
  const std::vector<Chunk>& chunks = tensor.values().chunks();
  const Chunk first = chunks.empty() ? Chunk() : chunks.front();
  return std::tuple(first.bytes.get(), first.offset_bytes, first.extents);
}

}  // namespace

bool NamesCopy(std::string_view name) {
  // DCP's Hugging Face writer leaves `sharded`, and verl `huggingface`.
  for (const char* folder : {"final", "final_model", "sharded", "huggingface"}) {
    if (name == folder) return true;
  }
  for (const char* start :
       {"pytorch_model.", "pytorch_model-", "pytorch_model_fsdp.", "pytorch_model_fsdp_0",
        "diffusion_pytorch_model.bin", "diffusion_pytorch_model-", "adapter_model.bin"}) {
    if (name.starts_with(start)) return true;
  }
  return name.find(".fp16") != std::string::npos || name.find(".bf16") != std::string::npos;
}

bool NamesOriginal(std::string_view name) {
  return name == "original" || name == "consolidated.safetensors" ||
         name.starts_with("consolidated-");
}

bool MarkIfCopy(const Checkpoint& main, Checkpoint& other, bool exactly) {
  std::unordered_map<std::string_view, const StoredTensor*> by_key;
  for (const Entry& entry : main.entries) {
    if (entry.tensor() != nullptr) by_key.emplace(entry.key, entry.tensor());
  }
  std::vector<const Entry*> shared;
  for (const Entry& entry : other.entries) {
    if (entry.tensor() != nullptr && by_key.contains(entry.key)) shared.push_back(&entry);
  }
  std::atomic<bool> same = 2 * shared.size() > other.entries.size();
  ParallelFor(std::ssize(shared), [&](int64_t i, int) {
    if (same && !SameOrCast(*by_key.at(shared[i]->key), *shared[i]->tensor(), exactly))
      same = false;
  });
  if (!same) return false;
  // safetensors leaves out a tied weight, and older releases saved masks and positions.
  std::set<decltype(PlaceOf({}))> places;
  for (const Entry* entry : shared) places.insert(PlaceOf(*entry->tensor()));
  for (Entry& entry : other.entries) {
    const StoredTensor* tensor = entry.tensor();
    if (tensor == nullptr) continue;
    const bool is_index =
        tensor->type->dtype == DType::kInt64 || tensor->type->dtype == DType::kBool;
    if (is_index || places.contains(PlaceOf(*tensor))) entry.standing = Standing::kAuxiliary;
  }
  return true;
}

}  // namespace shardcheck
