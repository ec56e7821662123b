#pragma once

#include <cstddef>

#include "egress/settings.h"
#include "engine/engine.h"
#include "sys/workers.h"

namespace paddock::node {

struct Settings {
  fs::path machines_folder;
  fs::path cache_folder;
  fs::path agent_program;

  static constexpr std::size_t kDefaultPoolSize = 4;
  std::size_t pool_size = kDefaultPoolSize;
  // How many times the host's memory may be promised to sandboxes.
  double memory_overcommit = 4;
  Duration admission_patience = 5s;
  Duration unload_after = 5min;
  Duration guest_patience = 2min;
  engine::RateLimits rate_limits;
  egress::Settings egress;
  std::optional<fs::path> authority_file;  // Unset: the gateways' authority lasts as long as the server.
  std::optional<fs::path> cgroup;          // Where each VM gets a cgroup of its own.
  // For a server that lives for one command. Otherwise sandboxes outlive the server.
  bool sandboxes_die_with_server = false;
};

// What every part of the node works with.
struct Host {
  Loop& loop;
  sys::Workers& workers;
  engine::Engine& engine;
  Settings settings;
};

}  // namespace paddock::node
