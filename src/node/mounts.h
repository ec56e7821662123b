#pragma once

#include "link/agent.h"
#include "model/sandbox.h"
#include "volume/servers.h"

namespace paddock::node {

// Whether its guest has mounts, or may have some from a snapshot's memory.
bool may_have_mounts(const model::Sandbox& sandbox);

// Gives the guest exactly these.
Task<> set_mounts(std::shared_ptr<link::Connection> guest, std::vector<model::VolumeMount> mounts,
                  Deadline deadline);

// Carries bytes between a mount and its volume's server, and connects them again whenever they part.
Task<> serve_mount(volume::Servers& servers, std::shared_ptr<link::Connection> guest, std::string sandbox_id,
                   model::VolumeMount mount);

}  // namespace paddock::node
