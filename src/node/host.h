#pragma once

#include <cstddef>

#include "egress/settings.h"
#include "node/memory_images.h"
#include "sys/workers.h"

namespace paddock::node {

struct Settings {
  fs::path machines_folder;
  fs::path blobs_folder;
  fs::path pins_folder;
  fs::path volumes_folder;
  fs::path workshop_folder;
  fs::path cache_folder;
  fs::path agent_program;

  static constexpr std::size_t kDefaultPoolSize = 4;
  std::size_t pool_size = kDefaultPoolSize;
  // For the pool's other shapes: their sizes' sum (unset: half the host's memory), and how long demand
  // counts.
  std::optional<std::uint64_t> pool_memory_mib;
  Duration pool_demand_span = 5min;
  // How many times the host's memory may be promised to sandboxes.
  double memory_overcommit = 4;
  Duration admission_patience = 5s;
  Duration unload_after = 5min;
  Duration guest_patience = 2min;
  Duration keep_disks_for = 15min;
  std::uint32_t largest_volume_mib = 1U << 20;
  engine::RateLimits rate_limits;
  egress::Settings egress;
  std::optional<fs::path> authority_file;      // Unset: the gateways' authority lasts as long as the server.
  std::optional<fs::path> snapshots_key_file;  // The same.
  std::optional<fs::path> cgroup;              // Where each VM gets a cgroup of its own.
  // For a server that lives for one command. Otherwise sandboxes outlive the server.
  bool sandboxes_die_with_server = false;
};

// What every part of the node works with.
struct Host {
  Loop& loop;
  sys::Workers& workers;
  engine::Engine& engine;
  Settings settings;
  MemoryImages memory_images{};
};

}  // namespace paddock::node
