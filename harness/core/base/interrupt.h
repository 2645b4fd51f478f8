#pragma once

namespace shardcheck {

// After this, SIGINT, SIGTERM and SIGHUP only set a flag and wake any wait.
void CatchInterrupts();

// Throws Interrupted if one of those signals has arrived. Every wait calls it.
void ThrowIfInterrupted();

}  // namespace shardcheck
