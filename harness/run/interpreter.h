#pragma once

#include <memory>
#include <string>

#include "harness/ranks/local/pool.h"
#include "harness/run/condition.h"

namespace shardcheck {

// Answers by asking a real interpreter. Methods throw BadInput or Unavailable if it cannot tell.
class PythonInterpreter : public Interpreter {
 public:
  // Modules are also looked for beside `subject_files`, as they are for ranks.
  explicit PythonInterpreter(std::string python, Names subject_files = {})
      : python_(std::move(python)), subject_files_(std::move(subject_files)) {}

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
  Names subject_files_;
  std::unique_ptr<Pool> pool_;
};

}  // namespace shardcheck
