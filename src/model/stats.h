#pragma once

#include <cstdint>

#include <boost/describe.hpp>

namespace paddock::model {

// As the guest's kernel counts them, since it booted.
struct GuestStats {
  std::uint64_t memory_max = 0;
  std::uint64_t memory_current = 0;
  std::uint64_t memory_cache = 0;
  std::uint64_t disk_max = 0;
  std::uint64_t disk_current = 0;
  std::uint64_t pids_max = 0;
  std::uint64_t pids_current = 0;
  std::uint64_t cpu_usage_usec = 0;
  std::uint64_t network_tx_bytes = 0;
  std::uint64_t network_rx_bytes = 0;
  std::uint64_t tcp_active_connections = 0;
  std::uint64_t tcp_total_connections = 0;
};
BOOST_DESCRIBE_STRUCT(GuestStats, (),
                      (memory_max, memory_current, memory_cache, disk_max, disk_current, pids_max,
                       pids_current, cpu_usage_usec, network_tx_bytes, network_rx_bytes,
                       tcp_active_connections, tcp_total_connections))

}  // namespace paddock::model
