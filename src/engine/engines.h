#pragma once

#include <array>
#include <memory>

#include "engine/engine.h"
#include "sys/workers.h"

namespace paddock::engine {

// The best first.
inline constexpr std::array kEngineNames{kFirecracker, kQemuKvm, kQemuEmulated};

// Throws with the reason if the host lacks what that engine needs. It boots nothing.
std::unique_ptr<Engine> make_engine(std::string_view name, Loop& loop, sys::Workers& workers,
                                    const RateLimits& limits);

// The machine that an earlier server left in `folder`, on whichever engine, or null if its process is gone.
// It never waits for the VMM, which may be stuck.
std::unique_ptr<Machine> adopt_machine(Loop& loop, sys::Workers& workers, const fs::path& folder);

}  // namespace paddock::engine
