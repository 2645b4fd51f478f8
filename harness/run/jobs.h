#pragma once

#include "harness/run/request.h"

namespace shardcheck {

// What a machine has for cases that run side by side.
struct Capacity {
  int cores = 1;
  int64_t free_bytes = 0;
};

Capacity CapacityOfThisMachine();

// How many cases of `subject` run at once.
int JobsFor(const Request& request, const Backend& backend, const Subject& subject,
            const Capacity& capacity);

}  // namespace shardcheck
