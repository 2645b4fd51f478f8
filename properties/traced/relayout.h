// Lets any plan run on a traced layout: it amends the ranks' steps, and turns what they report into
// what the plain model's keys and shapes would have given.
#pragma once

#include "properties/traced/traced_layout.h"

namespace shardcheck {

// For each stage of a plan, the layout of each model that it shards in turn. They may be null.
using StageLayouts = std::vector<std::vector<std::shared_ptr<const TracedLayout>>>;

// Returns why the plan cannot run on these layouts, if it cannot.
std::optional<std::string> AmendPlan(const Setting& setting, const StageLayouts& layouts,
                                     Plan& plan);

// Translates the reports of the attempt's last stage. One device's lose what no rank can be held
// to.
void TranslateReports(const Subject& subject, const StageLayouts& layouts, Attempt& attempt);

}  // namespace shardcheck
