#include "guest/stats.h"

#include <sys/statvfs.h>

#include "guest/boot.h"
#include "sys/text.h"

namespace paddock::guest {
namespace {

// Those of the last line that has `label`, after it.
std::vector<std::uint64_t> figures_after(const char* file, std::string_view label) {
  const std::string text = sys::read_file(file);
  const std::size_t start = std::min(text.rfind(label), text.size());
  std::vector<std::uint64_t> figures;
  for (const std::string_view word :
       sys::split(std::string_view(text).substr(start, text.find('\n', start) - start), ' ')) {
    if (!word.empty() && word != sys::trim(label))
      figures.push_back(sys::parse_number<std::uint64_t>(word).value_or(0));
  }
  figures.resize(std::max<std::size_t>(figures.size(), 16));
  return figures;
}

std::uint64_t number_in(const char* file) {
  return sys::parse_number<std::uint64_t>(sys::trim(sys::read_file(file))).value_or(0);
}

}  // namespace

model::GuestStats measure_stats() {
  struct statvfs disk{};
  ::statvfs("/", &disk);
  const auto ticks = figures_after("/proc/stat", "cpu ");
  const auto network = figures_after("/proc/net/dev", "eth0:");
  const auto tcp = figures_after("/proc/net/snmp", "Tcp:");
  const std::uint64_t memory = memory_figure("MemTotal:");
  return {.memory_max = memory,
          .memory_current = memory - std::min(memory, memory_figure("MemAvailable:")),
          .memory_cache = memory_figure("Cached:"),
          .disk_max = disk.f_blocks * disk.f_frsize,
          .disk_current = (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
          .pids_max = number_in("/proc/sys/kernel/threads-max"),
          .pids_current = number_in("/sys/fs/cgroup/commands/pids.current"),
          .cpu_usage_usec = (ticks[0] + ticks[1] + ticks[2] + ticks[5] + ticks[6]) * 10'000,
          .network_tx_bytes = network[8],
          .network_rx_bytes = network[0],
          .tcp_active_connections = tcp[8],
          .tcp_total_connections = tcp[4]};
}

}  // namespace paddock::guest
