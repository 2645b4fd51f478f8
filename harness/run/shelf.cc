#include "harness/run/shelf.h"

namespace shardcheck {
namespace {

Shelf* open_shelf = nullptr;

}  // namespace

Shelf::Shelf() { open_shelf = this; }
Shelf::~Shelf() { open_shelf = nullptr; }

void Shelf::StartAhead(const std::string& python) {
  python_ = python;
  try {
    spare_ = std::make_unique<LocalServers>(python, std::nullopt);
  } catch (const std::exception&) {
    // The first command meets the same fault, and has somebody to tell.
    spare_.reset();
  }
}

std::shared_ptr<Pool> OpenPool(const std::string& python, const fs::path& file, Seconds timeout,
                               Peers* peers) {
  if (open_shelf == nullptr || peers != nullptr)
    return std::make_shared<Pool>(python, file, timeout, peers);
  Shelf& shelf = *open_shelf;
  if (shelf.pool_ == nullptr || shelf.python_ != python || shelf.file_ != file ||
      !shelf.pool_->IsServed()) {
    shelf.pool_.reset();
    if (shelf.python_ != python || IsCompiled(file)) shelf.spare_.reset();
    shelf.pool_ = std::make_shared<Pool>(python, file, timeout, nullptr, std::move(shelf.spare_));
    shelf.python_ = python;
    shelf.file_ = file;
  } else if (shelf.timeout_ != timeout) {
    shelf.pool_ = shelf.pool_->Sibling(timeout);
  }
  shelf.timeout_ = timeout;
  return shelf.pool_;
}

}  // namespace shardcheck
