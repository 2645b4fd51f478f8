#pragma once

#include <c10/core/Device.h>

#include "harness/libtorch/subject/reporter.h"

namespace shardcheck::internal {

// Performs `request` on simulated ranks or on the single device, and tells the driver what
// HostedWorld takes. The schedule is a function of the request, so a replay has the same one.
// After a time-out a rank may still be running: this then waits for the driver to kill the process.
void HostWorld(const Message& request, c10::Device device, Reporter& reporter);

}  // namespace shardcheck::internal
