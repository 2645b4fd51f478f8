#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "harness/core/base/json.h"
#include "harness/core/layout/layout.h"

namespace shardcheck {

enum class Role : uint8_t {
  kParameter,
  kBuffer,
  kTransient,  // A buffer that is not part of the state.
  kEntry,      // A tensor in a dict.
  kObject,     // Anything else in a dict. Only its `text` is known.
};

// What one process holds under one key.
struct Holding {
  std::string key;
  Role role = Role::kEntry;
  DType dtype = DType::kFloat32;
  // Of the global tensor.
  Shape shape;
  Layout layout;
  Shape local_shape;
  bool meta = false;
  // Its device, unless that is meta or the rank's own: "cpu", "cuda:0".
  std::string away;
  bool contiguous = true;
  bool trainable = false;
  // Within one report, tied keys share the Python object or the address of their data, which is
  // 0 where there is no data.
  uint64_t identity = 0;
  uint64_t address = 0;
  // Present if the step asked for values, and the tensor is dense and not on the meta device.
  std::optional<Tensor> local;
  // An object's value, spelled alike in every process.
  std::string text;
  // The class that stores the elements, unless it is a dense tensor. `local` is what it stands for.
  std::string subclass;
  // For a quantised tensor, how many elements share their scales; otherwise 0.
  int64_t granule = 0;
  // The rank's own key, where a traced layout has given it the plain model's. Otherwise empty.
  std::string stored_as;
};

// A holding for a plain tensor with its values.
Holding HoldWhole(std::string key, Tensor tensor);

// What one step saw in one process.
class Report {
 public:
  Report() = default;
  explicit Report(std::vector<Holding> holdings, Json facts = Json::object());

  const std::vector<Holding>& holdings() const { return holdings_; }
  const Json& facts() const { return facts_; }
  // Null if the key is absent.
  const Holding* Find(const std::string& key) const;

  // The report without the keys that match one of `globs`.
  Report Without(const std::vector<std::string>& globs) const;

  // For each holding, the position of the first that it is tied to, which may be its own.
  std::vector<size_t> Ties() const;

 private:
  std::vector<Holding> holdings_;
  std::unordered_map<std::string, size_t> positions_;
  Json facts_ = Json::object();
};

// A dtype or a placement that the driver has no model of gives an UnknownLayout. The values are in
// `spool` if they came ahead of the message, and otherwise in `blob`.
Report DecodeReport(const Json& message, std::string_view blob,
                    const std::shared_ptr<const Spool>& spool = nullptr);

}  // namespace shardcheck
