#include "harness/core/base/embedded.h"
#include "harness/report/checkpoint_report.h"
#include "harness/report/report_json.h"

namespace shardcheck {
namespace {

Json EncodeKeyFinding(const KeyFinding& finding) {
  Json encoded = Json::object();
  encoded["kind"] = finding.kind();
  encoded["code"] = Name(finding.code);
  encoded["keys"] = finding.keys;
  encoded["ranks"] = finding.ranks;
  encoded["message"] = finding.message;
  if (!finding.cause.empty()) encoded["cause"] = finding.cause;
  if (!finding.values) return encoded;
  const ValueErrors& values = *finding.values;
  encoded["differing"] = values.errors.count;
  encoded["total"] = ElementCount(values.shape);
  for (const auto& [name, worst] : {std::pair("absolute", values.errors.absolute),
                                    {"relative", values.errors.relative},
                                    {"ulp", values.errors.ulp}}) {
    encoded[name]["error"] = worst.error;
    encoded[name]["index"] = Unravel(worst.index, values.shape);
  }
  encoded["expected_file"] = values.expected_file;
  encoded["actual_file"] = values.actual_file;
  return encoded;
}

Json EncodeInspected(const Checkpoint& checkpoint, const Inspection& inspection, size_t index) {
  const Entry& entry = checkpoint.entries[index];
  Json encoded = Json::object();
  encoded["key"] = entry.key;
  if (const Literal* literal = entry.literal()) encoded["value"] = literal->text;
  if (const auto* other = std::get_if<Unreadable>(&entry.content))
    encoded["unreadable"] = other->what;
  if (const auto* damaged = std::get_if<DamagedTensor>(&entry.content)) {
    encoded["dtype"] = damaged->type->name;
    encoded["shape"] = damaged->shape;
    encoded["damage"] = damaged->problem;
  }
  const StoredTensor* tensor = entry.tensor();
  if (tensor == nullptr) return encoded;
  encoded["dtype"] = tensor->type->name;
  encoded["shape"] = tensor->shape();
  encoded["layout"] = DescribeSharding(*tensor);
  encoded["shards"] = tensor->values().chunks().size();
  encoded["replicas"] = tensor->copies.size();
  if (inspection.ties[index] != index) {
    encoded["tied_to"] = checkpoint.entries[inspection.ties[index]].key;
  }
  if (!inspection.non_finite.empty()) {
    encoded["nan"] = inspection.non_finite[index].nan;
    encoded["inf"] = inspection.non_finite[index].infinite;
  }
  return encoded;
}

Json EncodeStep(const SavedStep& step) {
  Json encoded = {{"name", step.name}, {"whole", step.problem.empty()}};
  if (step.number) encoded["number"] = *step.number;
  if (!step.problem.empty()) encoded["problem"] = step.problem;
  return encoded;
}

Json EncodeLeftOut(const LeftOut& item) { return {{"key", item.key}, {"reason", item.reason}}; }

Json EncodeHead(const CheckpointRun& run) {
  Json head = Json::object();
  head["format"] = kReportFormat;
  head["shardcheck"] = Version();
  head["verdict"] = run.conclusion().verdict;
  head["seconds"] = run.seconds;
  if (run.shard) head["shard"] = {run.shard->index, run.shard->count};
  if (!run.result.comparison.empty()) head["comparison"] = run.result.comparison;
  if (!run.error.empty()) head["error"] = run.error;
  for (const CheckpointSummary& input : run.inputs) {
    Json& encoded = head[input.label];
    encoded["path"] = input.path;
    encoded["format"] = input.format;
    encoded["writer"] = input.writer;
    encoded["world"] = input.world;
    encoded["keys"] = input.keys;
    encoded["notes"] = input.notes;
  }
  for (const SavedStep& step : run.steps) head["steps"].push_back(EncodeStep(step));
  if (!run.steps.empty()) {
    const SavedStep* newest = NewestWhole(run.steps);
    head["run_folder"] = run.run_folder;
    head["newest_whole"] = newest != nullptr ? Json(newest->name) : Json();
  }
  if (!run.output.empty()) {
    head["output"] = run.output;
    head["copied"] = run.result.copied;
  }
  if (run.result.rules) {
    head["rules"] = *run.result.rules;
    head["unplaced"] = run.result.unplaced;
  }
  if (!run.result.renames.empty()) head["renames"] = run.result.renames;
  head["tensors"] = run.result.tensors;
  head["values"] = run.result.values;
  head["bytes"] = run.result.bytes;
  head["tolerance_used"] = run.result.tolerance_used;
  head["notes"] = run.result.notes;
  head["unchecked"] = run.Gaps();
  return head;
}

}  // namespace

std::string CheckpointJson(const CheckpointRun& run) {
  std::string text = Dump(EncodeHead(run), 1);
  text.erase(text.rfind('\n'));
  const auto list = [&](const char* name, size_t count, const std::function<Json(size_t)>& item) {
    text += fmt::format(",\n \"{}\": [", name);
    for (size_t i = 0; i < count; ++i) text += (i == 0 ? "\n  " : ",\n  ") + Dump(item(i));
    text += count == 0 ? "]" : "\n ]";
  };
  const CheckpointResult& result = run.result;
  list("findings", result.findings.size(),
       [&](size_t i) { return EncodeKeyFinding(result.findings[i]); });
  list("left_out", result.left_out.size(),
       [&](size_t i) { return EncodeLeftOut(result.left_out[i]); });
  if (run.inspected) {
    list("entries", run.inspected->entries.size(),
         [&](size_t i) { return EncodeInspected(*run.inspected, run.inspection, i); });
  }
  text += "\n}\n";
  return text;
}

RunReport ReportOf(CheckpointRun run) {
  CheckpointResult& result = run.result;
  RunReport report = {
      .seconds = run.seconds, .gaps = run.Gaps(), .notes = result.notes, .tensors = result.tensors};
  if (result.rules) report.additions["rules"] = *result.rules;
  if (!run.error.empty()) report.error = run.error;
  for (; !result.findings.empty(); result.findings.pop_front()) {
    KeyFinding& finding = result.findings.front();
    report.findings.push_back({.kind = finding.kind(),
                               .code = std::string(Name(finding.code)),
                               .keys = std::move(finding.keys),
                               .ranks = std::move(finding.ranks),
                               .message = std::move(finding.message)});
  }
  for (const LeftOut& item : result.left_out)
    report.skipped.push_back(item.key + ": " + item.reason);
  for (const SavedStep& step : run.steps) {
    report.notes.push_back(step.name +
                           (step.problem.empty() ? " is whole" : " is not whole: " + step.problem));
  }
  if (const SavedStep* newest = NewestWhole(run.steps)) {
    report.notes.push_back("the newest whole step is " + newest->name);
  }
  return report;
}

}  // namespace shardcheck
