// The only code that runs with privilege: it builds the jail around a child, which then gives all of it up.

#include <grp.h>
#include <linux/capability.h>
#include <linux/if_tun.h>
#include <linux/sched.h>
#include <linux/securebits.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>
#include <tuple>

#include "jail/cgroup.h"
#include "jail/helper_protocol.h"
#include "jail/root.h"
#include "jail/seccomp.h"
#include "sys/text.h"

namespace paddock::jail {
namespace {

// A jail's uid is this plus its host pid, which no other live jail has, whichever server started it.
// Distributions and container tools leave this range alone.
constexpr uid_t kFirstJailUid = 0x7000'0000;
// Lasting uids lie above those of all pids.
constexpr uid_t kFirstLastingUid = kFirstJailUid + (1U << 22);
constexpr uid_t kLastingUids = 1U << 27;

// What a jail that shares the caller's uid calls that uid. Not root, so that exec grants nothing.
constexpr uid_t kInnerUid = 65534;

void map_own_ids(uid_t uid, gid_t gid) {
  sys::write_file("/proc/self/setgroups", "deny");
  sys::write_file("/proc/self/uid_map", fmt::format("{} {} 1", kInnerUid, uid));
  sys::write_file("/proc/self/gid_map", fmt::format("{} {} 1", kInnerUid, gid));
}

// The namespace has no other link, so nothing that the device carries can leave it.
void make_tap(Tap kind, int as_fd, uid_t owner) {
  const sys::Fd tap = sys::open_file("/dev/net/tun", O_RDWR);
  ifreq request{};
  std::string_view(kTapName).copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  sys::check(::ioctl(tap.get(), TUNSETIFF, &request), "make a tap device");
  if (kind == Tap::as_next_descriptor) {
    sys::check(::dup3(tap.get(), as_fd, 0), "place the tap device");
  } else {
    sys::check(::ioctl(tap.get(), TUNSETOWNER, owner), "hand over the tap device");
    sys::check(::ioctl(tap.get(), TUNSETPERSIST, 1), "keep the tap device");
  }
}

void become(uid_t uid) {
  // Capabilities last through the change of uid, as some hosts allow a user namespace only with them.
  sys::check(::prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP), "keep capabilities");
  sys::check(::setgroups(0, nullptr), "drop the groups");
  sys::check(::setresgid(uid, uid, uid), "become group {}", uid);
  sys::check(::setresuid(uid, uid, uid), "become user {}", uid);
  sys::check(::unshare(CLONE_NEWUSER), "make a user namespace");
}

void drop_capabilities() {
  for (int capability = 0; ::prctl(PR_CAPBSET_DROP, capability) == 0;) ++capability;
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  sys::check(::syscall(SYS_capset, &header, none.data()), "drop the capabilities");
  sys::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
}

void limit(__rlimit_resource resource, rlim_t value) {
  rlimit limits{};
  ::getrlimit(resource, &limits);
  limits.rlim_cur = limits.rlim_max = std::min(value, limits.rlim_max);
  sys::check(::setrlimit(resource, &limits), "set a resource limit");
}

void lower_priority() {
  sys::check(::setpriority(PRIO_PROCESS, 0, 10), "lower the priority");
  // Where the kernel groups by session, a process's own priority counts only within its session.
  const sys::Fd session(::open("/proc/self/autogroup", O_WRONLY | O_CLOEXEC));
  if (session) std::ignore = ::write(session.get(), "10", 2);
}

void wait_for_start(int pipe) {
  char byte = 0;
  if (::read(pipe, &byte, 1) != 1) ::_exit(1);
}

struct Caller {
  uid_t uid = ::geteuid();
  gid_t gid = ::getegid();
  bool has_own_uids = jail::has_own_uids();
};

// Runs as PID 1 of the new namespaces.
[[noreturn]] void confine_and_exec(const HelperRequest& request, const Caller& caller, pid_t host_pid,
                                   sys::Fd& report) {
  const Spec& spec = request.spec;
  const uid_t uid =
      spec.lasting_owner ? kFirstLastingUid + *spec.lasting_owner % kLastingUids : kFirstJailUid + host_pid;
  const std::optional<uid_t> own_uid = caller.has_own_uids ? std::optional(uid) : std::nullopt;
  if (!own_uid) map_own_ids(caller.uid, caller.gid);
  // When the host runs out of memory, this dies before the server does.
  sys::write_file("/proc/self/oom_score_adj", "1000");
  sys::check(::setsid(), "make a session");
  if (spec.low_priority) lower_priority();
  sys::check(::sethostname("jail", 4), "set the host name");
  if (spec.tap != Tap::none) make_tap(spec.tap, kFirstFd + request.fd_count, own_uid.value_or(kInnerUid));
  enter_private_root(spec, own_uid);
  sys::check(::dup2(sys::open_file("/dev/null", O_RDONLY).get(), STDIN_FILENO), "close stdin");
  sys::check(::dup2(spec.stdout_fd.value_or(STDERR_FILENO), STDOUT_FILENO), "redirect stdout");

  if (own_uid) become(*own_uid);
  drop_capabilities();
  limit(RLIMIT_CORE, 0);
  limit(RLIMIT_NOFILE, spec.max_open_files);
  limit(RLIMIT_FSIZE, spec.max_file_size);
  limit(RLIMIT_NPROC, 256);  // Counted within the user namespace.
  // Huge pages would round each touched page of guest memory and translated code up to 2 MiB.
  ::prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);

  // Set last, since a change of uid clears it. A caller that died earlier has closed its end of the report.
  if (spec.dies_with_caller) ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  pollfd caller_gone{.fd = report.get(), .events = 0, .revents = 0};
  if (::poll(&caller_gone, 1, 0) != 0) ::_exit(1);

  restrict_syscalls(spec.syscalls);
  const std::vector<char*> argv = sys::c_strings(spec.argv);
  const std::vector<char*> environment = sys::c_strings(spec.environment);
  if (spec.start_fd) {
    report = sys::Fd(STDERR_FILENO);  // That lets `launch` return.
    wait_for_start(*spec.start_fd);
  }
  ::execve(argv[0], argv.data(), environment.data());
  throw Error::system(errno, "run " + spec.argv[0]);
}

void start_child(const HelperRequest& request, sys::Fd& report) {
  const Caller caller;
  sys::Pipe go_ahead = sys::make_pipe();
  const sys::Fd cgroup =
      request.spec.cgroup ? make_cgroup(*request.spec.cgroup, request.spec.cgroup_limits) : sys::Fd();
  clone_args arguments{};
  arguments.flags = CLONE_PARENT | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS |
                    (request.spec.shares_host_network ? 0 : CLONE_NEWNET) | CLONE_NEWCGROUP |
                    (caller.has_own_uids ? 0 : CLONE_NEWUSER) | (cgroup ? CLONE_INTO_CGROUP : 0);
  arguments.cgroup = cgroup ? cgroup.get() : 0;
  const auto pid =
      static_cast<pid_t>(sys::check(::syscall(SYS_clone3, &arguments, sizeof arguments), "make namespaces"));
  if (pid == 0) {
    go_ahead.writer = sys::Fd();
    const auto host_pid = sys::parse_number<pid_t>(sys::read_all(go_ahead.reader.get()));
    if (!host_pid) ::_exit(1);
    confine_and_exec(request, caller, *host_pid, report);
  }
  sys::write_all(report.get(), fmt::format("{}\n", pid), "the caller");
  sys::write_file(request.spec.pid_file, fingerprint_of(pid).value());
  sys::write_all(go_ahead.writer.get(), std::to_string(pid), "the jailed child");
}

}  // namespace

void enter_network_of(int pidfd) {
  if (has_own_uids()) {
    sys::check(::setns(pidfd, CLONE_NEWNET), "enter the jail's network");
    return;
  }
  sys::check(::setns(pidfd, CLONE_NEWUSER | CLONE_NEWNET), "enter the jail's network");
  // We are not root in there, so only an ambient capability lasts through exec.
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> kept{};
  kept[0].effective = kept[0].permitted = kept[0].inheritable =
      1U << CAP_NET_ADMIN | 1U << CAP_NET_RAW | 1U << CAP_NET_BIND_SERVICE;
  sys::check(::syscall(SYS_capset, &header, kept.data()), "limit the capabilities");
  sys::check(::prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_NET_ADMIN, 0, 0), "pass on a capability");
}

int helper_main() {
  sys::Fd report;
  try {
    const auto request = sys::decode<HelperRequest>(sys::read_all(STDIN_FILENO));
    // Holds the tap's number, so that nothing opened meanwhile gets it.
    const int tap_fd = kFirstFd + request.fd_count;
    ::dup3(STDIN_FILENO, tap_fd, O_CLOEXEC);
    report = sys::Fd(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, tap_fd + 1));
    start_child(request, report);
    return 0;
  } catch (const std::exception& error) {
    sys::try_write(report ? report.get() : STDOUT_FILENO, error.what());
    return 1;
  }
}

}  // namespace paddock::jail
