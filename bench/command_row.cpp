#include "rows.h"
#include "sys/text.h"

namespace paddock::bench {
namespace {

constexpr int kCommandRounds = 200;
constexpr int kUnmeasuredRounds = 5;
constexpr std::uint64_t kStreamBytes = 200'000'000;

// Takes Debian's files for OpenSSH on stdin, and the client's public key.
constexpr const char* kInstallSshd = R"(
  set -e
  tar -x -C / --skip-old-files --keep-directory-symlink --wildcards ./usr/sbin/sshd ./usr/lib/openssh ./usr/bin/ssh-keygen \
    './usr/lib/x86_64-linux-gnu/lib*'
  useradd --system sshd
  usermod -p '*' user
  mkdir -p /run/sshd /etc/ssh
  echo "$1" >/etc/ssh/authorized
  ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/host_key
  /usr/sbin/sshd -f /dev/null -h /etc/ssh/host_key -o AuthorizedKeysFile=/etc/ssh/authorized
  echo ready
)";

// Returns the command line of an ssh that reuses the open master connection.
Task<std::vector<std::string>> open_ssh(Bench& bench, const std::string& id,
                                        std::optional<sys::Process>& master) {
  const fs::path key = bench.server.home() / "ssh_key";
  sys::run_program({"ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key});
  const sys::Fd files = sys::open_file(sys::own_program().parent_path() / "openssh.tar", O_RDONLY);
  const std::vector<std::string> install =
      cli_command({"exec", id, "-u", "root", "--", "sh", "-c", kInstallSshd, "sh",
                   sys::read_file(key.native() + ".pub")});
  co_await time_first_output(bench.host.loop, install, files.get());

  const std::string pid = bench.server.only_vmm();
  const fs::path control = bench.server.home() / "ssh";
  const std::string target = std::string("user@") + model::kGuestAddress;
  master.emplace(sys::spawn({"nsenter",
                             "-n",
                             "-t",
                             pid,
                             "ssh",
                             "-F",
                             "none",
                             "-M",
                             "-N",
                             "-S",
                             control,
                             "-i",
                             key,
                             "-o",
                             "StrictHostKeyChecking=no",
                             "-o",
                             "UserKnownHostsFile=/dev/null",
                             "-o",
                             "LogLevel=error",
                             target},
                            {-1, -1, STDERR_FILENO}));
  for (const Deadline deadline = after(60s); !fs::exists(control);) {
    if (Clock::now() > deadline) throw Error(ErrorKind::timed_out, "ssh did not connect");
    co_await sys::sleep_until(after(50ms));
  }
  std::vector<std::string> ssh{"ssh", "-F", "none", "-S", control, target};
  co_return ssh;
}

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
