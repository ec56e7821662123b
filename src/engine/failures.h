#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "model/sandbox.h"
#include "sys/process.h"

// Turns the traces of a machine's end into a reason, the same for every engine.
namespace paddock::engine {

// How many processes the host has killed for lack of memory since it booted.
std::uint64_t host_memory_kills();

model::Failure explain_vmm_exit(const std::optional<sys::ExitStatus>& status, std::string_view output,
                                std::uint64_t memory_kills_at_start);

model::Failure explain_disk_fault(bool disk_full);

// The guest's agent has stopped answering, though its VMM has not.
model::Failure explain_guest_silence(std::string_view console);

constexpr std::size_t kConsoleKept = 16 * kKiB;
// Appends to `console`, and keeps only its end.
void keep_tail(std::string& console, std::string_view more);

// The guest powered off or reset its CPU, which is also how its kernel ends a panic.
model::Failure explain_guest_shutdown(std::string_view console);

}  // namespace paddock::engine
