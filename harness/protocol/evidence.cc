#include "harness/protocol/evidence.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

// c10d has several operators for one collective, and backends let them meet each other.
std::string CollectiveName(const std::string& op) {
  constexpr auto kFamilies = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"allgather", "all_gather"},
      {"allreduce", "all_reduce"},
      {"alltoall", "all_to_all"},
      {"reduce_scatter", "reduce_scatter"},
      {"monitored_barrier", "monitored_barrier"},
      {"broadcast", "broadcast"},
      {"scatter", "scatter"},
      {"gather", "gather"},
      {"reduce", "reduce"},
      {"recv", "recv"},
  });
  for (const auto& [part, name] : kFamilies) {
    if (op.find(part) != std::string::npos) return std::string(name);
  }
  return op;
}

}  // namespace

const Report* RankRecord::Find(const std::string& name) const {
  const auto found = reports.find(name);
  return found == reports.end() ? nullptr : &found->second;
}

void RankRecord::Apply(const Json& message, std::string_view blob) {
  const auto& event = message.at("event").get_ref<const std::string&>();
  if (event == "step") {
    step = message.at("name");
    ++steps_begun;
    hooks.erase(step);
  } else if (event == "values") {
    if (spool == nullptr) spool = std::make_shared<Spool>();
    spool->Append(blob);
  } else if (event == "report" && message.at("name") == "hook") {
    hooks[step].Add(DecodeReport(message, blob), step.starts_with("load"));
  } else if (event == "report") {
    reports[message.at("name")] = DecodeReport(message, blob, std::exchange(spool, nullptr));
  } else if (event == "collective") {
    const std::string dtype = message.value("dtype", "");
    calls.push_back({CollectiveName(message.at("op")), message.at("group"),
                     message.at("members").get<std::vector<int>>(), message.value("peer", -1),
                     message.value("count", int64_t{0}), dtype.substr(dtype.find('.') + 1), step,
                     message.value("background", false)});
  } else if (event == "raised") {
    ending = Ending::kRaised;
    error_type = message.at("type");
    error_text = message.at("text");
    stack = DecodeFrames(message.at("frames"));
    deliberate = message.value("deliberate", false);
    global_state = message.value("global_state", Json());
  } else {
    SHARDCHECK_ASSERT(event == "finished");
    ending = Ending::kFinished;
    gpu_is_full = message.value("gpu_is_full", false);
    global_state = message.value("global_state", Json());
  }
}

Frames DecodeFrames(const Json& frames) {
  Frames decoded;
  for (const Json& frame : frames) {
    decoded.push_back({frame.at("file"), frame.at("line"), frame.at("function")});
  }
  return decoded;
}

Frames ParseStackDump(std::string_view text) {
  // Threads are dumped newest first, and each thread's frames innermost first.
  constexpr std::string_view kFile = "  File \"";
  constexpr std::string_view kLine = "\", line ";
  constexpr std::string_view kFunction = " in ";
  Frames frames;
  for (const std::string& line : Split(text, '\n')) {
    if (line.ends_with("(most recent call first):")) frames.clear();
    const size_t line_at = line.rfind(kLine);
    const size_t function_at = line.find(kFunction, line_at);
    if (!line.starts_with(kFile) || function_at == std::string::npos) continue;
    frames.push_back({line.substr(kFile.size(), line_at - kFile.size()),
                      static_cast<int>(std::strtol(&line[line_at + kLine.size()], nullptr, 10)),
                      line.substr(function_at + kFunction.size())});
  }
  std::reverse(frames.begin(), frames.end());
  return frames;
}

bool IsInTorch(const Frame& frame) { return frame.file.find("/torch/") != std::string::npos; }

Frames ForeignFrames(const Frames& frames) {
  Frames foreign;
  std::copy_if(frames.begin(), frames.end(), std::back_inserter(foreign), [](const Frame& frame) {
    return !frame.file.starts_with('<') &&
           frame.file.find("/embedded/shardcheck/") == std::string::npos &&
           frame.file.find("/importlib/") == std::string::npos;
  });
  return foreign;
}

std::string Describe(const Frame& frame) {
  constexpr std::string_view kPackages = "-packages/";
  std::string file = frame.file;
  const std::string here = fs::current_path().string() + "/";
  if (const size_t at = file.rfind(kPackages); at != std::string::npos) {
    file.erase(0, at + kPackages.size());
  } else if (file.starts_with(here)) {
    file.erase(0, here.size());
  }
  return fmt::format("{}:{} in {}", file, frame.line, frame.function);
}

std::string Describe(const Call& call) {
  std::string text = call.op;
  if (!call.dtype.empty() && !call.op.ends_with("barrier")) {
    text += fmt::format(" of {} {}", call.count, call.dtype);
  }
  const bool towards = call.op == "send" || call.op == "gather" || call.op == "reduce";
  if (call.peer >= 0) text += fmt::format(" {} rank {}", towards ? "to" : "from", call.peer);
  if (call.op == "send" || call.op == "recv" || call.members.empty()) return text;
  return text + " among " + Numbered("rank", call.members);
}

}  // namespace shardcheck
