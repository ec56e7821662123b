#pragma once

#include "control/commands.h"

// Records, as SPACE's API shows them.
namespace paddock::api::native {

json::object view(const model::Sandbox& sandbox);
json::object view(const control::OperationStatus& status);
json::object view(const control::IssuedSession& issued);
json::object view(const model::ProcessInfo& process);
json::object view(const model::Secret& secret);
json::object view(const model::EgressEntry& entry);

// Server-Timing's form of the time spent waiting for the guest alone.
std::string guest_timing(Duration duration);

}  // namespace paddock::api::native
