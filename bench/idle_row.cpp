#include <ctime>
#include <list>

#include "rows.h"
#include "sys/text.h"

namespace paddock::bench {
namespace {

constexpr int kWantedSandboxes = 200;
constexpr std::uint64_t kAllowanceEach = 60 * kMiB;
// The journal commit and writeback that follow a create have happened by then.
constexpr Duration kSettleTime = 40s;
constexpr Duration kIdleSpan = 20s;

// Freed pages can sit in per-CPU lists, hundreds of MiB of them, where MemAvailable does not count them.
double available_mib() {
  std::uint64_t bytes =
      sys::find_counter(sys::read_file("/proc/meminfo"), "MemAvailable:").value_or(0) * kKiB;
  const std::string zones = sys::read_file("/proc/zoneinfo");
  for (const std::string_view line : sys::split(zones, '\n')) {
    bytes += sys::find_counter(sys::trim(line), "count:").value_or(0) * ::getpagesize();
  }
  return static_cast<double>(bytes) / kMiB;
}

Duration cpu_time_of_vmms(const Server& server) {
  Duration total{};
  for (const fs::path& machine : fs::directory_iterator(server.home() / "machines")) {
    const std::string pid_file = sys::read_file(machine / "vmm.pid");
    clockid_t clock{};
    timespec used{};
    if (::clock_getcpuclockid(sys::parse_number<pid_t>(sys::split(pid_file, ' ')[0]).value_or(0), &clock) !=
        0) {
      throw Error(ErrorKind::internal, "an idle sandbox has died");
    }
    sys::check(::clock_gettime(clock, &used), "read a VMM's CPU time");
    total += used.tv_sec * 1s + used.tv_nsec * 1ns;
  }
  return total;
}

Task<double> bare_cost_mib(Bench& bench, int count) {
  const double before = available_mib();
  std::list<BareVm> vms;
  for (int i = 0; i < count; ++i) co_await vms.emplace_back(bench.host, bench.snapshot).start_and_echo();
  co_await sys::sleep_until(after(kSettleTime));
  const double cost = (before - available_mib()) / count;
  for (BareVm& vm : vms) co_await vm.destroy();
  co_return cost;
}

}  // namespace

Task<> measure_idle_cost(Bench& bench) {
  const Created first = co_await bench.server.create();  // Loads the snapshot, as the baseline has.
  co_await bench.server.remove(first.id);
  const int count = std::min(kWantedSandboxes, static_cast<int>(available_mib() * kMiB / kAllowanceEach));
  const double bare = co_await bare_cost_mib(bench, count);
  co_await sys::sleep_until(after(5s));

  const double before = available_mib();
  std::vector<std::string> ids;
  for (int i = 0; i < count; ++i) {
    const Created created = co_await bench.server.create();
    co_await bench.server.echo(created.id);
    ids.push_back(created.id);
  }
  co_await sys::sleep_until(after(kSettleTime));
  const double ours = (before - available_mib()) / count;

  const Duration cpu_before = cpu_time_of_vmms(bench.server);
  co_await sys::sleep_until(after(kIdleSpan));
  const double percent = 100.0 * (cpu_time_of_vmms(bench.server) - cpu_before) / kIdleSpan / count;
  for (const std::string& id : ids) co_await bench.server.echo(id);

  bench.report.within("Host memory for each idle sandbox; beside bare", "MiB", ours, bare, 1.15);
  bench.report.add({.name = "CPU for each idle sandbox",
                    .unit = "%",
                    .measured = percent,
                    .target = "under 0.5%",
                    .met = percent < 0.5});
  bench.report.add({.name = "Sandboxes running at once, each answering",
                    .measured = static_cast<double>(count),
                    .target = std::to_string(kWantedSandboxes),
                    .met = count >= kWantedSandboxes});
}

}  // namespace paddock::bench
