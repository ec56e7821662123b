#pragma once

#include <memory>

#include "egress/protocol.h"
#include "sys/process.h"
#include "sys/workers.h"

namespace paddock::egress {

// `paddock` must pass this first argument to `tap_helper_main`.
constexpr std::string_view kTapCommand = "__tap";

// Brings up the tap in the VMM's network namespace, where every address then ends at the sockets that this
// returns. The namespace has no other link, so without them nothing goes anywhere. `vmm` is a pidfd. Safe to
// repeat.
Task<std::shared_ptr<const TapSockets>> open_tap(sys::Workers& workers, sys::Fd vmm, fs::path names_file);

// The same for a jailed program's own traffic, in a namespace with no tap. It must not have started yet.
Task<std::shared_ptr<const TapSockets>> capture_traffic_of(sys::Workers& workers, sys::Fd program);

int tap_helper_main();

}  // namespace paddock::egress
