#pragma once

namespace shardcheck::internal {

// Makes this process the fork server of the driver that started it. It is what keeps a rank from
// outliving the driver: when the socket closes, it kills the ranks and removes the scratch folder.
[[noreturn]] void RunForkServer();

}  // namespace shardcheck::internal
