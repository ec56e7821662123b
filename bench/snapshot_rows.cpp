#include <fcntl.h>
#include <unistd.h>

#include <thread>

#include "rows.h"
#include "sys/ids.h"
#include "sys/semaphore.h"

namespace paddock::bench {
namespace {

constexpr int kSaveRounds = 9;

// Random bytes, which do not compress. The file is synced, so it is on the disk and in the guest's cache.
std::vector<std::string> change(const char* size) {
  return {"sh", "-ec",
          fmt::format("head -c {0} /dev/urandom >/dev/shm/memory; head -c {0} /dev/urandom >disk; sync; echo",
                      size)};
}

// No two pages are alike, and no chunk's worth of them compresses.
std::vector<std::string> change_much() {
  return {"python3", "-c", R"(
import os
block = bytearray(os.urandom(16 << 20))
def fill(path, blocks, kind):
    with open(path, "wb") as file:
        for number in range(blocks):
            for at, byte in enumerate((kind, number % 256, number // 256)):
                block[at::4096] = bytes([byte]) * 4096
            file.write(block)
        os.fsync(file.fileno())
fill("/dev/shm/memory", 64, 0)
fill("disk", 320, 1)
print()
)"};
}

double mib(std::uint64_t bytes) { return static_cast<double>(bytes) / kMiB; }

Task<std::string> changed_sandbox(Server& server) {
  const Created created = co_await server.create();
  co_await server.run(created.id, change("32M"));
  co_await server.wait_for_full_pool();
  co_return created.id;
}

Task<Duration> time_action(Server& server, std::string id, const char* verb) {
  const Deadline start = Clock::now();
  co_await server.act(std::move(id), verb);
  co_return Clock::now() - start;
}

Task<Duration> time_wake(Server& server, std::string id) {
  const Deadline start = Clock::now();
  co_await server.act(id, "wake");
  const Timing output = co_await server.echo(id);
  co_return output.done_at - start;
}

// So that one measurement's writes are not the next one's.
Task<> let_disk_settle() {
  ::sync();
  co_await sys::sleep_until(after(300ms));
}

// A VM that has been through its VMM's own save and load once, as one that is saved that way would have.
class BareSubject {
 public:
  explicit BareSubject(Bench& bench)
      : bench_(bench), folder_(bench.host.settings.machines_folder / sys::random_hex(8)) {}

  Task<> prepare() {
    const sys::TemporaryFolder first(folder_.path() / "first");
    const BareSave saved{first.path()};
    BareVm fresh(bench_.host, bench_.snapshot);
    co_await fresh.start_and_echo();
    co_await fresh.save(saved, false);
    co_await fresh.destroy();
    co_await vm.load_and_echo(saved, false);
    co_await vm.run(change("32M"));
  }

 private:
  Bench& bench_;
  sys::TemporaryFolder folder_;

 public:
  BareVm vm{bench_.host, bench_.snapshot};
  BareSave save{folder_.path()};
};

struct SaveSamples {
  Samples suspend, wake, cold_wake, checkpoint, small_checkpoint, bare_save, bare_load, plain_write;
  std::uint64_t bytes = 0;
  std::uint64_t small_bytes = 0;
  std::uint64_t bare_bytes = 0;
};

Task<> save_and_load_bare(Bench& bench, SaveSamples& samples) {
  BareSubject subject(bench);
  co_await subject.prepare();
  co_await let_disk_settle();
  Deadline start = Clock::now();
  co_await subject.vm.save(subject.save, true);
  samples.bare_save.add(Clock::now() - start);
  samples.bare_bytes = subject.save.bytes();
  co_await subject.vm.destroy();

  BareVm woken(bench.host, bench.snapshot);
  co_await let_disk_settle();
  start = Clock::now();
  samples.bare_load.add(co_await woken.load_and_echo(subject.save, false) - start);
  co_await woken.destroy();
}

Task<> save_and_wake(Server& server, SaveSamples& samples) {
  const std::string id = co_await changed_sandbox(server);
  co_await let_disk_settle();
  samples.suspend.add(co_await time_action(server, id, "suspend"));
  samples.bytes = co_await server.stored_bytes();
  co_await let_disk_settle();
  samples.wake.add(co_await time_wake(server, id));

  co_await server.act(id, "checkpoint");
  co_await server.run(id, change("32M"));
  co_await let_disk_settle();
  samples.checkpoint.add(co_await time_action(server, id, "checkpoint"));
  co_await server.echo(id);
  co_await let_disk_settle();
  samples.small_checkpoint.add(co_await time_action(server, id, "checkpoint"));
  samples.small_bytes = co_await server.newest_snapshots_added_bytes();

  co_await server.act(id, "suspend");
  co_await server.prune();  // Takes its kept disk.
  co_await let_disk_settle();
  samples.cold_wake.add(co_await time_wake(server, id));
  co_await server.clear();
}

// The least that any durable save of so many bytes could take.
Task<> write_plainly(Bench& bench, SaveSamples& samples) {
  const std::string block = sys::random_bytes(kMiB);
  const fs::path path = bench.host.settings.machines_folder / "plain";
  co_await let_disk_settle();
  const Deadline start = Clock::now();
  const sys::Fd file = sys::open_file(path, O_WRONLY | O_CREAT);
  for (std::uint64_t written = 0; written < samples.bytes; written += kMiB)
    sys::write_all(file.get(), block, "a file");
  sys::sync_path(path);
  samples.plain_write.add(Clock::now() - start);
  fs::remove(path);
}

Task<> measure_long_history(Bench& bench) {
  Server& server = bench.server;
  const std::string id = co_await changed_sandbox(server);
  Samples checkpoints;
  std::array<Samples, 2> wakes;
  for (Samples& wake : wakes) {
    for (int round = 0; round < 5; ++round) {
      co_await server.act(id, "suspend");
      co_await server.prune();
      wake.add(co_await time_wake(server, id));
    }
    for (int round = 0; round < 100 && &wake == wakes.data(); ++round) {
      // Each overwrites pages all over both, so that no early chunk stays whole.
      std::vector<std::string> scatter{"python3", "-c", R"(
import os, random
for path in "/dev/shm/memory", "disk":
    file = os.open(path, os.O_WRONLY)
    for page in random.sample(range(8192), 128):
        os.pwrite(file, os.urandom(4096), page * 4096)
print()
)"};
      co_await server.run(id, std::move(scatter));
      checkpoints.add(co_await time_action(server, id, "checkpoint"));
    }
  }
  bench.report.below("Each of 100 checkpoints, 1 MiB changed all over", checkpoints, std::nullopt);
  bench.report.within("Wake from the store after those; beside one before", wakes[1], wakes[0], std::nullopt);
  co_await server.clear();
}

Task<> measure_large_change(Bench& bench) {
  Server& server = bench.server;
  const auto once = [&](const char* name, Duration time) {
    bench.report.add(
        {.name = name, .unit = "ms", .measured = std::chrono::duration<double, std::milli>(time).count()});
  };
  const json::object large{{"resources", json::object{{"memory_mib", 2560}}}};
  const std::string id = co_await server.create_with(large);
  co_await server.run(id, change_much());
  const std::uint64_t memory_before = server.memory("VmHWM:");
  co_await let_disk_settle();
  once("1 GiB of memory and 5 GiB of disk: suspend", co_await time_action(server, id, "suspend"));
  once("The same: wake", co_await time_wake(server, id));
  once("The same: a checkpoint with little more changed", co_await time_action(server, id, "checkpoint"));
  co_await server.act(id, "suspend");
  co_await server.prune();
  once("The same: wake from the store alone", co_await time_wake(server, id));
  bench.report.add({.name = "The server's peak memory after all that; beside before",
                    .unit = "MiB",
                    .measured = mib(server.memory("VmHWM:")),
                    .baseline = mib(memory_before)});
  co_await server.clear();
}

// Loads take turns as Paddock's do, which is the fastest way through a burst.
Task<> load_in_turn(BareVm& vm, const BareSave& save, sys::Semaphore& turns) {
  const sys::Semaphore::Permit turn = co_await turns.acquire(1, kUntilCancelled);
  co_await vm.load_and_echo(save, true);
}

Task<Duration> fork_bare(Bench& bench, int count, Samples& stall) {
  BareSubject subject(bench);
  co_await subject.prepare();
  co_await let_disk_settle();
  const Deadline start = Clock::now();
  co_await subject.vm.save(subject.save, false);
  stall.add(Clock::now() - start);
  sys::Semaphore turns(std::uint64_t{2} * std::thread::hardware_concurrency());
  std::list<BareVm> children;
  std::vector<Task<>> loads;
  loads.reserve(count);
  for (int i = 0; i < count; ++i)
    loads.push_back(load_in_turn(children.emplace_back(bench.host, bench.snapshot), subject.save, turns));
  co_await sys::together(std::move(loads));
  const Duration time = Clock::now() - start;
  for (BareVm& child : children) co_await child.destroy();
  co_await subject.vm.destroy();
  co_return time;
}

Task<> echo_in_turn(Server& server, std::string id, sys::Semaphore& turns) {
  const sys::Semaphore::Permit turn = co_await turns.acquire(1, kUntilCancelled);
  co_await server.echo(std::move(id));
}

Task<std::vector<std::string>> fork_until_answered(Server& server, std::string parent, int count) {
  const std::vector<std::string> children = co_await server.fork(std::move(parent), count);
  sys::Semaphore turns(std::uint64_t{2} * std::thread::hardware_concurrency());
  std::vector<Task<>> answers;
  answers.reserve(children.size());
  for (const std::string& child : children) answers.push_back(echo_in_turn(server, child, turns));
  co_await sys::together(std::move(answers));
  co_return children;
}

// The longest that the parent leaves a request unanswered.
Task<> watch_stall(Server& server, std::string parent, Duration& longest) {
  for (;; co_await sys::sleep_until(after(2ms))) {
    const Deadline asked = Clock::now();
    co_await server.list_processes(parent);
    longest = std::max(longest, Clock::now() - asked);
  }
}

Task<> fork_one(Server& server, std::string parent) { co_await server.fork(std::move(parent), 1); }

Task<> measure_shared_memory(Bench& bench) {
  constexpr int kChildren = 100;
  Server& server = bench.server;
  std::array<double, 2> costs{};
  for (double& cost : costs) {
    const json::object large{{"resources", json::object{{"memory_mib", 2560}}}};
    const std::string parent = co_await server.create_with(large);
    std::vector<std::string> fill{"sh", "-ec", "head -c 1G /dev/urandom >/dev/shm/memory; echo"};
    if (&cost != costs.data()) co_await server.run(parent, std::move(fill));
    co_await sys::sleep_until(after(5s));
    const double before = available_mib();
    co_await fork_until_answered(server, parent, kChildren);
    co_await sys::sleep_until(after(5s));
    cost = before - available_mib();
    co_await server.clear();
  }
  bench.report.add({.name = "Memory of 100 children with 1 GiB changed, beyond idle ones'",
                    .unit = "MiB",
                    .measured = costs[1] - costs[0],
                    .target = "under 2048",
                    .met = costs[1] - costs[0] < 2048});
}

}  // namespace

Task<> measure_saving(Bench& bench) {
  SaveSamples samples;
  for (int round = 0; round < kSaveRounds; ++round) {
    co_await save_and_load_bare(bench, samples);
    co_await save_and_wake(bench.server, samples);
    co_await write_plainly(bench, samples);
  }
  Report& report = bench.report;
  report.faster("Suspend until durable; beside the VMM's own save", samples.suspend, samples.bare_save, 4);
  report.within("Bytes stored by that", "MiB", mib(samples.bytes), mib(samples.bare_bytes), 0.1);
  report.faster("For scale: writing as many to one file, synced", samples.plain_write, samples.bare_save,
                std::nullopt);
  report.faster("A second checkpoint, with as much changed again", samples.checkpoint, samples.bare_save, 4);
  report.faster("A checkpoint after one `echo`", samples.small_checkpoint, samples.bare_save, 4);
  report.within("Bytes stored by that", "MiB", mib(samples.small_bytes), mib(samples.bare_bytes), 0.1);
  constexpr const char* kWake = "Wake until output; beside the VMM's own load";
  if (bench.host.engine.name() == engine::kFirecracker) {
    report.within(kWake, samples.wake, samples.bare_load, 1.5);
  } else {
    report.faster(kWake, samples.wake, samples.bare_load, 2);
  }
  report.faster("The same, with its disk from the store too", samples.cold_wake, samples.bare_load,
                std::nullopt);
  co_await measure_long_history(bench);
  co_await measure_large_change(bench);
}

Task<> measure_fork(Bench& bench) {
  Server& server = bench.server;
  Samples bare_stall;
  for (const auto& [wanted, rounds] : std::array<std::pair<int, int>, 3>{{{1, 9}, {20, 3}, {100, 1}}}) {
    // A bare child shares no memory with the others.
    const int count = std::min(wanted, static_cast<int>(available_mib() / 260));
    Samples ours;
    Samples bare;
    for (int round = 0; round < rounds; ++round) {
      const Duration bare_time = co_await fork_bare(bench, count, bare_stall);
      bare.add(bare_time * wanted / count);
      const std::string parent = co_await changed_sandbox(server);
      co_await let_disk_settle();
      const Deadline start = Clock::now();
      co_await fork_until_answered(server, parent, wanted);
      ours.add(Clock::now() - start);
      co_await server.clear();
    }
    const std::string scaled = count < wanted ? fmt::format(", scaled from {}", count) : "";
    bench.report.faster(fmt::format("Fork until {} answer; beside save and loads{}", wanted, scaled), ours,
                        bare, 3);
  }

  Samples stall;
  for (int round = 0; round < 5; ++round) {
    const std::string parent = co_await changed_sandbox(server);
    Duration longest{};
    co_await sys::race(fork_one(server, parent), watch_stall(server, parent, longest));
    stall.add(longest);
    co_await server.clear();
  }
  bench.report.faster("The parent's stall; beside the VMM's own save", stall, bare_stall, std::nullopt);
  co_await measure_shared_memory(bench);
}

}  // namespace paddock::bench
