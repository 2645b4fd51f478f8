#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "harness/report/map_json.h"
#include "harness/report/results.h"
#include "harness/run/commands.h"
#include "harness/run/session.h"
#include "harness/search/draw.h"
#include "harness/trace/rules.h"

namespace shardcheck {
namespace {

// The value is spelled as findings spell it.
void SetParameter(const Subject& subject, const std::string& setting, Build& build) {
  const std::string name = setting.substr(0, setting.find('='));
  const std::string text = setting.substr(std::min(name.size() + 1, setting.size()));
  Names names = {"dtype"};
  for (const Parameter& parameter : subject.params) names.push_back(parameter.name);
  if (name == setting) throw BadInput(fmt::format("--param takes NAME=VALUE, not '{}'", setting));
  RequireKnown("parameter", name, names);
  const auto parameter = std::ranges::find(subject.params, name, &Parameter::name);
  const Space& space = parameter != subject.params.end() ? parameter->space : subject.dtype;
  std::optional<int64_t> index =
      space.ordered() ? space.IndexOf(Json::parse(text, nullptr, false)) : std::nullopt;
  for (int64_t i = 0; !space.ordered() && i < space.size(); ++i)
    index = DescribeValue(space.At(i)) == text ? i : index;
  if (!index) throw BadInput(fmt::format("{} does not draw {}", subject.name, setting));
  if (parameter != subject.params.end()) {
    build.params[name] = space.At(*index);
  } else {
    build.dtype = space.At(*index);
  }
}

// Of a few draws, the one with the most elements, in the smallest world that splits.
std::optional<Case> ChooseCase(const Session& session, Trial& trial, const Domain& domain) {
  constexpr int kDrawsMax = 400;
  constexpr int kChoices = 8;
  const Subject& subject = domain.subject();
  const uint64_t seed = SeedFor(session.request(), subject, domain.property());
  std::optional<Case> best;
  std::tuple<bool, int, int64_t> best_merit;
  for (int draw = 0, admitted = 0; draw < kDrawsMax && admitted < kChoices; ++draw) {
    Case drawn = DrawCase(domain, MixSeed(seed, std::to_string(draw)));
    drawn.model.dtype = subject.dtype.At(0);
    for (const std::string& setting : session.request().params)
      SetParameter(subject, setting, drawn.model);
    drawn.saved = drawn.model;
    for (const int world : domain.worlds()) {
      drawn.world = world;
      if (trial.Excludes(drawn)) continue;
      const auto model = trial.Inventoried(drawn.model);
      int64_t size = 0;
      for (const Holding& entry :
           model != nullptr ? model->state.holdings() : std::vector<Holding>())
        size += ElementCount(entry.shape);
      if (const std::tuple merit(world > 1, -world, size); !best || merit > best_merit)
        std::tie(best, best_merit) = std::tie(drawn, merit);
      admitted += world == best->world ? 1 : 0;
    }
  }
  return best;
}

}  // namespace

void PrintMaps(const Request& request, Terminal& terminal, Job& job) {
  const std::vector<Target> targets = TargetsOf(request);
  Session session(request, terminal, job);
  const Property& property = MapProperty();
  Json& maps = job.report.additions["maps"] = Json::array();
  for (const Target& target : targets) {
    const OpenTarget open = session.Open(target);
    for (const Subject& subject : open.subjects) {
      if (subject.is_trainer()) throw BadInput(subject.name + " is a trainer, and has no map");
      Trial trial(*open.pool, subject, session.tolerances());
      const Domain domain(subject, subject.is_mapping ? property : AllProperties().front(),
                          session.worlds());
      const std::optional<Case> chosen = ChooseCase(session, trial, domain);
      if (!chosen)
        throw Unavailable(
            fmt::format("the where of {} excludes every case that was drawn", subject.name));
      const std::shared_ptr<const TraceMap> map = trial.MapOf(*chosen);
      if (map != nullptr) {
        const std::string summary = DescribeCase(*chosen);
        terminal.Print(Printable(fmt::format("\n{}: {}\n  {}\n\n", subject.name, summary,
                                             Join(DescribeRules(*map), "\n  "))));
        maps.push_back(
            {{"subject", subject.name}, {"case", EncodeCase(*chosen)}, {"summary", summary}});
        maps.back().update(EncodeMapView(*map));
      }
      session.Check(subject, trial, chosen->property,
                    [&](Search& search) { search.Replay(domain, *chosen, 1, nullptr); });
    }
  }
  session.Finish();
}

}  // namespace shardcheck
