#pragma once

#include <set>
#include <string>

#include "harness/protocol/report.h"

namespace shardcheck {

// The options that someone gave to one of PyTorch's state-dict functions, as a route's name.
struct SeenRoute {
  std::string name;
  bool strict = true;
};

// What a subject's own hook did round its calls of PyTorch's state-dict function, on one rank.
struct HookTrace {
  // Adds a rank's report of one moment: a call, its return, or the hook's end.
  void Add(const Report& moment, bool loading);

  // Whether the hook handed its dict on as it got it, and changed nothing after the call.
  bool IsOnlyTheCall() const;
  bool PassedStrided() const;

  // Of the last call: its options, whether the model was on the meta device, and a model's dict
  // without values.
  SeenRoute route;
  bool on_meta = false;
  Report passed;
  bool passed_as_given = false;

  bool in_call = false;
  // Whether the hook went on after a call had raised.
  bool swallowed = false;
  // The keys that the hook's own code changed, before its first call and after that one. `held` is
  // the model or the optimizer, and `dict` what the hook was given or returns.
  struct Changes {
    std::set<std::string> held;
    std::set<std::string> dict;
  };
  Changes before;
  Changes after;
  // The digests of the last moment. Null before the first.
  Json digests;
};

}  // namespace shardcheck
