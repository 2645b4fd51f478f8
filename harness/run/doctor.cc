#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/run/commands.h"

namespace shardcheck {
namespace {

struct Finds {
  std::vector<Line> lines;
  Json capabilities = Json::object();

  void Add(const std::string& name, const std::optional<std::string>& problem,
           const std::string& detail = "") {
    lines.push_back({name, problem ? "no: " + *problem : "yes" + detail});
    capabilities[name] = {{"works", !problem}, {"why_not", problem ? Json(*problem) : Json()}};
  }
};

// Loads a DDP model on `world` ranks of the backend that `request` asks for.
std::optional<std::string> TryBackend(Pool& pool, const Request& request, Backend& backend,
                                      int& world) {
  try {
    backend = ChooseBackend(request, pool.introduction().at("environment"));
    if (backend.ranks == "nccl") world = std::min(world, backend.gpus);
    pool.Use(backend);
    return pool.Probe("ddp", world);
  } catch (const Unavailable& error) {
    return error.what();
  }
}

}  // namespace

void Doctor(const Request& request, Terminal& terminal, Job& job) {
  ValidateBackend(request);
  terminal.ShowProgress("importing torch");
  Pool pool(ChoosePython(request.python), {}, request.timeout());
  const Json& environment = job.report.environment = pool.introduction().at("environment");
  const auto text = [&](const char* field) { return environment.at(field).get<std::string>(); };
  Finds finds;
  finds.lines = {{"python", text("python") + ", " + text("executable")},
                 {"torch", text("torch") + ", CPU capability " + text("cpu_capability")},
                 {"GPUs", Dump(environment.at("gpus"))}};

  Backend backend;
  for (const auto& [ranks, device] :
       {std::pair{"gloo", "cpu"}, {"gloo", "cuda"}, {"nccl", "cuda"}}) {
    const Request asked = {.ranks = ranks, .device = device};
    int world = 2;
    const std::optional<std::string> problem = TryBackend(pool, asked, backend, world);
    finds.Add(fmt::format("{} on {}", ranks, device), problem,
              ", tried on " + Counted(world, "rank"));
  }

  int world = std::max(2, request.requirements.world_min());
  if (const auto problem = TryBackend(pool, request, backend, world)) {
    job.report.gaps.push_back(*problem);
  } else {
    job.report.environment.update({{"ranks", backend.ranks}, {"device", backend.device}});
    finds.lines.push_back({"run would use", backend.ranks + " on " + backend.device});
    for (const std::string& name : Capabilities()) finds.Add(name, pool.Lacks(name));
    job.report.gaps =
        request.requirements.Unmet(backend, {1, world > 1 ? 1 : 0, 0, 0, {{world, 1}}});
  }
  terminal.Print(RenderLines(finds.lines));
  job.report.additions["capabilities"] = finds.capabilities;
}

}  // namespace shardcheck
