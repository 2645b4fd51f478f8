#pragma once

#include <string>
#include <string_view>

#include "harness/report/render/view.h"

namespace shardcheck {

// Text that stays text in XML and HTML, inside an attribute too.
std::string EscapeMarkup(std::string_view text);

// A test case for each check. Whatever makes the exit code other than 0 is a failure or an error.
std::string RenderJunit(const ReportView& view);

// For a job summary or a pull request.
std::string RenderMarkdown(const ReportView& view);

// GitHub Actions workflow commands: an error for each failure and gap.
std::string RenderAnnotations(const ReportView& view);

// One page that needs no other file and runs no script.
std::string RenderHtml(const ReportView& view);

// An SVG figure with shard borders and rank labels.
std::string RenderHeatMap(const HeatMap& map);

}  // namespace shardcheck
