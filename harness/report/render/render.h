#pragma once

#include <string>

#include "harness/report/render/view.h"

namespace shardcheck {

// Text that stays text in XML and HTML, inside an attribute too.
std::string EscapeMarkup(const std::string& text);

// A test case for each check. Whatever makes the exit code other than 0 is a failure or an error.
std::string RenderJunit(const std::string& command, const RunReport& report);

// For a job summary or a pull request.
std::string RenderMarkdown(const std::string& command, const RunReport& report);

// GitHub Actions workflow commands: an error for each failure and gap.
std::string RenderAnnotations(const RunReport& report);

// One page that needs no other file and runs no script.
std::string RenderHtml(const std::string& command, const RunReport& report);

// For a terminal: what a suite or a merge came to.
std::string RenderGateSummary(const RunReport& report, bool colour);

// An SVG figure with shard borders and rank labels.
std::string RenderHeatMap(const HeatMap& map);

// The rules, and an SVG figure for each picture.
std::string RenderMapView(const MapView& view);

}  // namespace shardcheck
