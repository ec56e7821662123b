#include "rows.h"

namespace paddock::bench {
namespace {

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
  /usr/sbin/sshd -f /dev/null -h /etc/ssh/host_key -o AuthorizedKeysFile=/etc/ssh/authorized \
    -o 'Subsystem sftp internal-sftp'
  echo ready
)";

}  // namespace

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

}  // namespace paddock::bench
