#pragma once

#include "harness/ranks/local/pool.h"

namespace shardcheck {

// A pool for the file. Throws BadImport.
std::shared_ptr<Pool> OpenPool(const std::string& python, const fs::path& file, Seconds timeout,
                               Peers* peers = nullptr);

// While one of these exists, a file's interpreters and warm worlds outlast its command, and serve
// the next command on the same file.
class Shelf {
 public:
  Shelf();
  ~Shelf();
  Shelf(const Shelf&) = delete;
  Shelf& operator=(const Shelf&) = delete;

  // Has interpreters import torch while the first command's file is not yet known.
  void StartAhead(const std::string& python);

 private:
  friend std::shared_ptr<Pool> OpenPool(const std::string&, const fs::path&, Seconds, Peers*);

  std::string python_;
  fs::path file_;
  Seconds timeout_{0};
  std::unique_ptr<LocalServers> spare_;
  std::shared_ptr<Pool> pool_;
};

}  // namespace shardcheck
