#include "harness/protocol/hook_trace.h"

#include <algorithm>

namespace shardcheck {
namespace {

using Digests = std::map<std::string, std::string>;

void NoteChanges(const Json& was, const Json& now, std::set<std::string>& keys) {
  std::vector<std::pair<std::string, std::string>> changed;
  std::ranges::set_symmetric_difference(was.get<Digests>(), now.get<Digests>(),
                                        std::back_inserter(changed));
  for (const auto& entry : changed) keys.insert(entry.first);
}

SeenRoute DecodeRoute(const Json& options, bool loading) {
  SeenRoute route{"sharded", options.at("strict")};
  if (options.at("full_state_dict").get<bool>()) {
    const bool rank0_only = options.at(loading ? "broadcast_from_rank0" : "cpu_offload");
    route.name = !rank0_only ? "full" : loading ? "broadcast" : "rank0";
  }
  return route;
}

}  // namespace

void HookTrace::Add(const Report& moment, bool loading) {
  const Json& facts = moment.facts();
  const Json& now = facts.at("now");
  if (facts.at("moment") != "return") {
    swallowed |= in_call;
    const Json& was = digests.is_null() ? facts.at("began") : digests;
    Changes& changes = digests.is_null() ? before : after;
    NoteChanges(was.at("held"), now.at("held"), changes.held);
    NoteChanges(was.at("dict"), now.at("dict"), changes.dict);
  }
  digests = now;
  in_call = facts.at("moment") == "call";
  if (!in_call) return;
  route = DecodeRoute(facts, loading);
  on_meta = facts.at("on_meta");
  passed = Report(moment.holdings());
  passed_as_given = facts.at("passed").get<Digests>() == facts["began"].at("dict").get<Digests>();
}

bool HookTrace::IsOnlyTheCall() const {
  return passed_as_given && !swallowed && before.held.empty() && after.held.empty() &&
         after.dict.empty();
}

bool HookTrace::PassedStrided() const {
  return std::ranges::any_of(passed.holdings(), [](const Holding& one) { return !one.contiguous; });
}

}  // namespace shardcheck
