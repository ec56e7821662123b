#include <thread>

#include "rows.h"
#include "sys/ids.h"

namespace paddock::bench {
namespace {

constexpr int kPooledRounds = 100;
constexpr int kUnpooledRounds = 100;
constexpr int kSideRounds = 30;
constexpr Duration kRateSpan = 5s;
constexpr int kRateTurns = 3;
// Between samples, so that the tail of one does not run into the next.
constexpr Duration kRest = 50ms;

struct CreateSamples {
  Samples total;
  Samples host;
};

json::value policy_with_a_secret() {
  return sys::parse_json(fmt::format(
      R"({{"egress": {{"default_action": "deny", "allow": ["@pypi", "@github", "api.example.com"]}},
           "credentials": [{{"value": "{}", "to": "api.example.com", "env": "TOKEN"}}]}})",
      sys::random_hex(20)));
}

Task<> create_and_echo(Bench& bench, CreateSamples& samples, bool expect_pool, bool with_network = false,
                       const char* template_name = "base") {
  const json::value policy = with_network ? policy_with_a_secret() : json::value();
  const Deadline start = Clock::now();
  const Created created = co_await bench.server.create(policy, template_name);
  const Timing echoed = co_await bench.server.echo(created.id);
  samples.total.add(echoed.done_at - start);
  samples.host.add(echoed.done_at - start - created.timing.guest_time - echoed.guest_time);
  if (expect_pool) {
    const bool from_pool = co_await bench.server.came_from_pool(created.id);
    if (!from_pool) throw Error(ErrorKind::internal, "a create missed the pool");
  }
  co_await bench.server.remove(created.id);
}

Task<> restore_bare(Bench& bench, Samples& samples) {
  const Deadline start = Clock::now();
  BareVm vm(bench.host, bench.snapshot);
  samples.add(co_await vm.start_and_echo() - start);
  co_await vm.destroy();
}

Task<> time_program(Bench& bench, std::vector<std::string> argv, Samples& samples) {
  const Deadline start = Clock::now();
  samples.add(co_await time_first_output(bench.host.loop, std::move(argv)) - start);
}

Task<> rest(Bench& bench) {
  co_await bench.server.wait_for_full_pool();
  co_await sys::sleep_until(after(kRest));
}

struct Rate {
  int rounds = 0;
  Duration spent{};
  double per_second() const { return rounds / std::chrono::duration<double>(spent).count(); }
};

Task<> repeat_until(Bench& bench, bool bare, Deadline end, Rate& rate) {
  for (CreateSamples unused; Clock::now() < end; ++rate.rounds) {
    Task<> round = bare ? restore_bare(bench, unused.total) : create_and_echo(bench, unused, false);
    co_await std::move(round);
  }
}

Task<> saturate(Bench& bench, bool bare, Rate& rate) {
  const Deadline start = Clock::now();
  sys::TaskGroup clients(bench.host.loop);
  for (unsigned i = 0; i < 2 * std::thread::hardware_concurrency(); ++i) {
    clients.spawn(repeat_until(bench, bare, start + kRateSpan, rate));
  }
  co_await clients.join();
  rate.spent += Clock::now() - start;
}

}  // namespace

Task<> measure_pooled_create(Bench& bench) {
  const std::vector<std::string> runsc{"runsc", "--network=none", "do", "echo", "hi"};
  CreateSamples ours;
  Samples bare;
  Samples gvisor;
  CreateSamples networked;
  CreateSamples custom;
  co_await bench.server.add_template("custom");
  for (int round = 0; round < kPooledRounds; ++round) {
    co_await rest(bench);
    co_await restore_bare(bench, bare);
    co_await rest(bench);
    co_await time_program(bench, runsc, gvisor);
    co_await rest(bench);
    co_await create_and_echo(bench, ours, true);
    co_await rest(bench);
    co_await create_and_echo(bench, networked, true, true);
    co_await rest(bench);
    co_await create_and_echo(bench, custom, true, false, "custom");
  }

  const std::vector<std::string> run = cli_command({"run", "--", "echo", "hi"});
  Samples through_cli;
  CreateSamples refilling;
  for (int round = 0; round < kSideRounds; ++round) {
    co_await rest(bench);
    co_await time_program(bench, run, through_cli);
    co_await sys::sleep_until(after(kRest + round * 10ms));  // Into each stage of the refill in turn.
    co_await create_and_echo(bench, refilling, true);
  }
  bench.report.faster("Create and echo, from the pool; beside a bare restore", ours.total, bare, 10);
  bench.report.faster("The same; beside `runsc do`", ours.total, gvisor, 8);
  bench.report.below("The host's share of it, commit included", ours.host, 3);
  bench.report.faster("With a policy and a secret; beside a bare restore", networked.total, bare, 10);
  bench.report.faster("The same; beside `runsc do`", networked.total, gvisor, 8);
  bench.report.below("The host's share of it", networked.host, 3);
  bench.report.faster("From a custom template; beside a bare restore", custom.total, bare, 10);
  bench.report.below("The host's share of that", custom.host, 3);
  bench.report.faster("With no policy, while the pool refills; beside a bare restore", refilling.total, bare,
                      std::nullopt);
  bench.report.faster("`paddock run`, from the pool; beside `runsc do`", through_cli, gvisor, std::nullopt);
}

Task<> measure_unpooled_create(Bench& bench) {
  CreateSamples ours;
  Samples bare;
  CreateSamples networked;
  CreateSamples first;  // This one loads the snapshot, which the baseline has done already.
  co_await create_and_echo(bench, first, false);
  for (int round = 0; round < kUnpooledRounds; ++round) {
    co_await rest(bench);
    co_await restore_bare(bench, bare);
    co_await rest(bench);
    co_await create_and_echo(bench, ours, false);
    if (round >= kSideRounds) continue;
    co_await rest(bench);
    co_await create_and_echo(bench, networked, false, true);
  }
  Rate our_rate;
  Rate bare_rate;
  for (int turn = 0; turn < kRateTurns; ++turn) {
    co_await saturate(bench, true, bare_rate);
    co_await saturate(bench, false, our_rate);
  }
  bench.report.within("Create and echo, with no pool; beside a bare restore", ours.total, bare, 1.15);
  bench.report.within("The same with a policy and a secret", networked.total, bare, std::nullopt);
  bench.report.at_least("Create, echo and delete, sustained; beside bare", "1/s", our_rate.per_second(),
                        bare_rate.per_second(), 0.8);
}

}  // namespace paddock::bench
