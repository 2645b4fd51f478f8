// The system calls that change files, and how to read one that another process is stopped in.
//
// A seccomp filter stops them, whichever language or library makes them, and needs no privilege.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>

#include <optional>
#include <vector>

#include "harness/core/base/json.h"
#include "harness/protocol/file_operation.h"

namespace shardcheck {

// Hands those calls to a listener.
std::vector<sock_filter> FileFilter();

// Puts the calling process and all that it starts under `filter`. Returns the listener, or -1 with
// errno set. It is safe between a fork and an exec.
int InstallFilter(const std::vector<sock_filter>& filter);

// What a Python process needs for the same: "program" as bytes, the call's "number", and "flags" to
// try in turn. "calls" has each call's number, and the arguments that hold the descriptor
// and the path of its target.
Json DescribeFilter(const std::vector<sock_filter>& filter);

// Nothing if the call changes nothing under `folder`, which is canonical.
std::optional<FileOperation> ReadCall(const seccomp_notif& notice, const fs::path& folder);

// Puts the first half of a stopped write into its file. Returns how many bytes that was.
int64_t WriteHalf(const seccomp_notif& notice);

}  // namespace shardcheck
