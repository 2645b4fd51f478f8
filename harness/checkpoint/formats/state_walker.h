#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/checkpoint/formats/numpy.h"
#include "harness/checkpoint/formats/spelling.h"
#include "harness/checkpoint/formats/torch_tensor.h"

namespace shardcheck {

// Flattens what torch.save wrote as Distributed Checkpoint flattens a state dict, so that their
// keys match: dicts always, and lists if they hold a dict or a tensor. An object that holds tensors
// gives its class and its attributes, and an nn.Module the keys of its state dict. All methods
// throw BadInput.
class StateWalker {
 public:
  struct Leaf {
    std::string key;
    Pickled value;
    Standing standing;
    // Whether only the object's class is meant; its parts are other leaves.
    bool class_only = false;
  };
  using Content = std::variant<DenseTensor, Literal, Unreadable>;

  StateWalker(const TorchFile& file, const ReadOptions& options);

  // Visits the leaves of `value`, in order, with keys that start with `key`.
  void Walk(const std::string& key, Pickled value, const std::function<void(Leaf)>& visit);
  Content Read(const Leaf& leaf);
  // Both steps, for a value that is whole in this file.
  void AddTo(Checkpoint& checkpoint, const std::string& key, Pickled value, int rank = -1,
             Standing standing = Standing::kState);

 private:
  enum class Holds : uint8_t { kUnknown, kScalars, kDict, kTensor };

  Holds Classify(Pickled value, int depth);
  void Descend(const std::string& key, Pickled value, Standing standing);
  void DescendItems(const std::string& key, Pickled container, Standing standing);
  void DescendAttributes(const std::string& key, Pickled state, Standing standing);
  void DescendModule(const std::string& key, Pickled attributes, Standing standing);
  void DescendTensor(const std::string& key, Pickled value, const TensorCall& call,
                     Standing standing);
  void DescendObject(const std::string& key, Pickled object, Standing standing);

  const TorchFile& file_;
  ReadOptions options_;
  Speller speller_;
  PickledArrayReader arrays_;
  // By id.
  std::vector<Holds> holds_;
  std::vector<uint32_t> open_;
  // Shared objects can give a small pickle endless keys.
  int64_t key_bytes_left_;
  const std::function<void(Leaf)>* visit_ = nullptr;
};

template <typename Variant>
StateWalker::Content Widened(Variant content) {
  return std::visit([](auto& held) -> StateWalker::Content { return std::move(held); }, content);
}

// The entry for content that is whole in one file.
Entry WholeEntry(std::string key, StateWalker::Content content, Standing standing);

}  // namespace shardcheck
