#include <ctime>
#include <list>
#include <thread>

#include "rows.h"
#include "sys/text.h"

namespace paddock::bench {
namespace {

constexpr int kWantedSandboxes = 200;
constexpr std::uint64_t kAllowanceEach = 60 * kMiB;
// The journal commit and writeback that follow a create have happened by then.
constexpr Duration kSettleTime = 40s;
constexpr Duration kIdleSpan = 20s;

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

// Every hundredth has a file in memory that says which it is, and is listed in `marked`.
Task<> suspend_many(Server& server, std::vector<std::string>& marked, std::size_t& left) {
  while (left > 0) {
    const bool is_marked = --left % 100 == 0;
    const Created created = co_await server.create();
    std::vector<std::string> mark{"sh", "-c", fmt::format("echo {} >/dev/shm/id; echo", created.id)};
    if (is_marked) co_await server.run(created.id, std::move(mark));
    co_await server.act(created.id, "suspend");
    if (is_marked) marked.push_back(created.id);
  }
}

}  // namespace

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

Task<> measure_suspended(Bench& bench) {
  constexpr std::size_t kWanted = 10'000;
  Server& server = bench.server;
  std::vector<std::string> ids;
  std::uint64_t memory_before = 0;
  for (std::size_t left : {std::size_t{100}, kWanted - 100}) {
    memory_before = server.memory("RssAnon:");
    std::vector<Task<>> makers;
    for (unsigned i = 0; i <= std::thread::hardware_concurrency(); ++i)
      makers.push_back(suspend_many(server, ids, left));
    co_await sys::together(std::move(makers));
  }
  const double growth = static_cast<double>(server.memory("RssAnon:")) - static_cast<double>(memory_before);
  const std::uint64_t stored = co_await server.stored_bytes();
  const std::size_t suspended = co_await server.count_in_state("suspended");

  Samples wakes;
  for (const std::string& id : ids) {
    const Deadline start = Clock::now();
    co_await server.act(id, "wake");
    std::vector<std::string> check{"grep", id, "/dev/shm/id"};
    const Timing output = co_await server.run(id, std::move(check));
    wakes.add(output.done_at - start);
    co_await server.remove(id);
  }
  Report& report = bench.report;
  report.add({.name = "Sandboxes suspended at once",
              .measured = static_cast<double>(suspended),
              .target = std::to_string(kWanted),
              .met = suspended >= kWanted});
  report.add(
      {.name = "Stored for each", .unit = "MiB", .measured = static_cast<double>(stored) / kMiB / kWanted});
  report.add(
      {.name = "The server's memory for each", .unit = "KiB", .measured = growth / kKiB / (kWanted - 100)});
  report.below("Wake of 100 among them, until each shows its own memory", wakes, std::nullopt);
}

}  // namespace paddock::bench
