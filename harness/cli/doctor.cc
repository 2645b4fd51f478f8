#include <algorithm>

#include "harness/cli/choices.h"
#include "harness/cli/commands.h"
#include "harness/core/base/text.h"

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

// Loads a DDP model on `world` ranks of the backend that `options` ask for.
std::optional<std::string> TryBackend(Pool& pool, const Options& options,
                                      const Requirements& requirements, Backend& backend,
                                      int& world) {
  try {
    backend = ChooseBackend(options, requirements, pool.introduction().at("environment"));
    if (backend.ranks == "nccl") world = std::min(world, backend.gpus);
    pool.Use(backend);
    return pool.Probe("ddp", world);
  } catch (const Unavailable& error) {
    return error.what();
  }
}

}  // namespace

Json Doctor(const Options& options, Terminal& terminal, RunResult& run) {
  ValidateBackendOptions(options);
  const Requirements requirements(options.requirements);
  terminal.ShowProgress("importing torch");
  Pool pool(ChoosePython(options.python), {}, Seconds(options.timeout_seconds));
  const Json& environment = run.environment = pool.introduction().at("environment");
  const auto text = [&](const char* field) { return environment.at(field).get<std::string>(); };
  Finds finds;
  finds.lines = {{"python", text("python") + ", " + text("executable")},
                 {"torch", text("torch") + ", CPU capability " + text("cpu_capability")},
                 {"GPUs", Dump(environment.at("gpus"))}};

  Backend backend;
  for (const auto& [ranks, device] :
       {std::pair{"gloo", "cpu"}, {"gloo", "cuda"}, {"nccl", "cuda"}}) {
    Options asked;
    asked.ranks = ranks;
    asked.device = device;
    int world = 2;
    const std::optional<std::string> problem =
        TryBackend(pool, asked, requirements, backend, world);
    finds.Add(fmt::format("{} on {}", ranks, device), problem,
              ", tried on " + Counted(world, "rank"));
  }

  int world = std::max(2, requirements.world_min());
  if (const auto problem = TryBackend(pool, options, requirements, backend, world)) {
    run.obstacles.push_back(*problem);
  } else {
    run.environment.update({{"ranks", backend.ranks}, {"device", backend.device}});
    finds.lines.push_back({"run would use", backend.ranks + " on " + backend.device});
    for (const std::string& name : Capabilities()) finds.Add(name, pool.Lacks(name));
    run.obstacles = requirements.Unmet(backend, {1, world > 1 ? 1 : 0, 0, 0, {{world, 1}}});
  }
  terminal.Print(RenderLines(finds.lines));
  return {{"capabilities", finds.capabilities}};
}

}  // namespace shardcheck
