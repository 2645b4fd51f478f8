#pragma once

#include <memory>
#include <string>

#include "harness/gate/condition.h"
#include "harness/ranks/pool.h"

namespace shardcheck {

// Answers by asking a real interpreter. Methods throw BadInput or Unavailable if it cannot tell.
class PythonInterpreter : public Interpreter {
 public:
  explicit PythonInterpreter(std::string python) : python_(std::move(python)) {}

  bool Has(const std::string& dotted_name) override;
  bool Works(const std::string& capability) override;
  std::optional<std::string> VersionOf(const std::string& package) override;
  int Gpus() override;

  // The GitHub repository that the package's metadata names, or empty.
  std::string RepositoryOf(const std::string& package);

 private:
  Json AskFact(const std::string& kind, const std::string& name) const;
  Pool& pool();

  std::string python_;
  std::unique_ptr<Pool> pool_;
};

}  // namespace shardcheck
