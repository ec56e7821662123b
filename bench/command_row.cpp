#include "rows.h"
#include "sys/text.h"

namespace paddock::bench {
namespace {

constexpr int kCommandRounds = 200;
constexpr int kUnmeasuredRounds = 5;
constexpr std::uint64_t kStreamBytes = 200'000'000;

std::vector<std::string> followed_by(std::vector<std::string> argv, const std::vector<std::string>& more) {
  argv.insert(argv.end(), more.begin(), more.end());
  return argv;
}

Task<double> megabytes_a_second(Bench& bench, std::vector<std::string> argv, int input) {
  const Deadline start = Clock::now();
  co_await time_first_output(bench.host.loop, std::move(argv), input);
  co_return kStreamBytes / 1e6 / std::chrono::duration<double>(Clock::now() - start).count();
}

Task<> compare_streams(Bench& bench, const std::vector<std::string>& exec,
                       const std::vector<std::string>& ssh, bool inward) {
  const std::vector<std::string> command =
      inward ? std::vector<std::string>{"wc", "-c"}
             : std::vector<std::string>{"dd", "if=/dev/zero", "bs=100000", "count=2000", "status=none"};
  const sys::Fd zeros = sys::make_memory_file("zeros");
  fs::resize_file(sys::path_of(zeros), inward ? kStreamBytes : 0);
  const double ours = co_await megabytes_a_second(bench, followed_by(exec, command), zeros.get());
  ::lseek(zeros.get(), 0, SEEK_SET);
  const double theirs = co_await megabytes_a_second(bench, followed_by(ssh, command), zeros.get());
  bench.report.add({.name = fmt::format("200 MB {} `paddock exec`; beside ssh", inward ? "into" : "out of"),
                    .unit = "MB/s",
                    .measured = ours,
                    .baseline = theirs,
                    .ratio = ours / theirs});
}

}  // namespace

Task<> measure_command(Bench& bench) {
  const Created sandbox = co_await bench.server.create();
  std::optional<sys::Process> master;
  const std::vector<std::string> ssh = co_await open_ssh(bench, sandbox.id, master);
  const std::vector<std::string> exec = cli_command({"exec", sandbox.id, "--"});
  const std::vector<std::string> echo{"echo", "hi"};
  const std::vector<std::string> sync{"sh", "-c", "sync; echo"};
  co_await bench.server.run(sandbox.id, sync);

  Samples api;
  Samples host;
  Samples through_cli;
  Samples through_ssh;
  for (int round = -kUnmeasuredRounds; round < kCommandRounds; ++round) {
    if (round == 0) api = host = through_cli = through_ssh = {};
    co_await sys::sleep_until(after(20ms));
    Deadline start = Clock::now();
    const Timing timing = co_await bench.server.echo(sandbox.id);
    api.add(timing.done_at - start);
    host.add(timing.done_at - start - timing.guest_time);

    co_await sys::sleep_until(after(20ms));
    start = Clock::now();
    through_cli.add(co_await time_first_output(bench.host.loop, followed_by(exec, echo)) - start);

    co_await sys::sleep_until(after(20ms));
    start = Clock::now();
    through_ssh.add(co_await time_first_output(bench.host.loop, followed_by(ssh, echo)) - start);
  }
  bench.report.faster("Echo in a running sandbox; beside ssh on an open master", api, through_ssh, 2);
  bench.report.below("The host's share of it", host, 1);
  bench.report.faster("The same through `paddock exec`; beside ssh", through_cli, through_ssh, std::nullopt);
  co_await compare_streams(bench, exec, ssh, false);
  co_await compare_streams(bench, exec, ssh, true);
}

}  // namespace paddock::bench
