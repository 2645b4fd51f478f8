#pragma once

#include <map>
#include <string>

#include "properties/traced/relayout.h"

namespace shardcheck {

// The traced layouts of one subject's cases. Each is traced once.
class Layouts {
 public:
  // Those of a plan's stages, or the attempt that found one of them at fault. Empty if all are
  // plain. Only with `traces` is a subject's own shard traced.
  std::variant<StageLayouts, Attempt> Find(const Lab& lab, const Case& test_case, const Plan& plan,
                                           bool traces);

  // Whether the subject's own shard has ever needed one.
  bool any_traced() const { return any_traced_; }

 private:
  std::map<std::string, std::shared_ptr<const TracedLayout>> traced_;
  bool any_traced_ = false;
};

// Whether a run without tracing shows signs of a layout that the model does not declare.
bool MayNeedTracing(const Subject& subject, const Attempt& attempt);

}  // namespace shardcheck
