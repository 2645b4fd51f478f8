#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "harness/ranks/cluster/cluster.h"
#include "harness/report/saved_case.h"
#include "harness/run/commands.h"
#include "harness/search/search.h"

namespace shardcheck {

// One file's subjects, and ranks that have imported it.
struct OpenTarget {
  std::shared_ptr<Pool> pool;
  std::vector<Subject> subjects;
};

// What the commands that check subjects share: the request's meaning, the result so far, and how it
// is shown and kept.
class Session {
 public:
  // Throws BadInput. The references must outlive the session.
  Session(const Request& request, Terminal& terminal, Job& job);

  // Throws BadInput or Unavailable.
  OpenTarget Open(const Target& target);

  // Runs `work` on a new result. However `work` ends, its failures are saved and it is printed.
  // Returns whether the subject's other properties are still worth checking.
  bool Check(const Subject& subject, Trial& trial, const std::string& property,
             const std::function<void(Search&)>& work);

  // Saves a result's failures, and prints it.
  void Conclude(PropertyResult& result);

  // Adds unmet requirements to the report.
  void Finish();

  const Request& request() const { return request_; }
  Terminal& terminal() { return terminal_; }
  Job& job() { return job_; }
  const std::vector<ToleranceRule>& tolerances() const { return request_.tolerances; }
  const std::vector<KnownBug>& known() const { return known_; }
  // Requires an open target.
  const Backend& backend() const { return backend_; }
  // Those of --world that the backend can give. Requires an open target.
  const std::vector<int>& worlds() const { return worlds_; }

 private:
  void Adopt(Pool& pool);
  // Notes which of a target's checks --shard leaves to other runners.
  void Deal(const std::vector<Subject>& subjects);
  std::string RetryOnCpu(const Failure& failure) const;

  const Request& request_;
  Terminal& terminal_;
  Job& job_;
  std::vector<int> worlds_;
  std::vector<KnownBug> known_;
  Backend backend_;
  std::unique_ptr<Cluster> cluster_;
  int checks_dealt_ = 0;
  std::set<std::pair<std::string, std::string>> others_checks_;
};

using SavedFailures = std::map<fs::path, SavedCase>;

// The cases in the request's folders, if they are to be replayed. Throws BadInput.
SavedFailures ReadSavedFailures(const Request& request);

// Runs those of the domain's subject and property.
void ReplaySavedFailures(const SavedFailures& failures, Session& session, const Domain& domain,
                         Search& search);

// The seed of one subject's property. It does not depend on what else is checked.
uint64_t SeedFor(const Request& request, const Subject& subject, const Property& property);

}  // namespace shardcheck
