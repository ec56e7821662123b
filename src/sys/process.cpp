#include "sys/process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "sys/text.h"

namespace paddock::sys {
namespace {

Fd block_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // Under nohup a hang-up is ignored, and blocking it would deliver it after all.
  struct sigaction on_hang_up{};
  ::sigaction(SIGHUP, nullptr, &on_hang_up);
  if (on_hang_up.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return Fd(check(::signalfd(-1, &signals, SFD_CLOEXEC), "watch for signals"));
}

}  // namespace

std::string ExitStatus::describe() const {
  if (signal == 0) return fmt::format("exited with code {}", code);
  const char* name = ::sigabbrev_np(signal);
  return fmt::format("was ended by signal {} (SIG{})", signal, name != nullptr ? name : "RT");
}

std::optional<Process> Process::open(pid_t pid) {
  Fd pidfd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
  // The last two: the number now belongs to a thread.
  if (!pidfd && (errno == ESRCH || errno == EINVAL || errno == ENOENT)) return std::nullopt;
  check(pidfd.get(), "open process {}", pid);
  return Process(pid, std::move(pidfd));
}

Process::~Process() {
  if (!pidfd_) return;
  signal(SIGKILL);
  has_ended(1s);
}

void Process::signal(int number) const { ::syscall(SYS_pidfd_send_signal, pidfd_.get(), number, nullptr, 0); }

Fd Process::copy_pidfd() const {
  return Fd(check(::fcntl(pidfd_.get(), F_DUPFD_CLOEXEC, 0), "hold a process"));
}

bool Process::is_running() const {
  std::error_code ended;
  return std::ranges::any_of(fs::directory_iterator(fmt::format("/proc/{}/task", pid_), ended),
                             [](const fs::path& thread) {
                               // The state follows the name, which may hold anything.
                               const std::string status = read_file_if_exists(thread / "stat").value_or("");
                               const std::size_t name_end = status.rfind(") ");
                               return name_end != std::string::npos &&
                                      std::string_view("RSD").find(status[name_end + 2]) != std::string::npos;
                             });
}

Duration Process::cpu_time() const {
  clockid_t clock{};
  timespec used{};
  if (::clock_getcpuclockid(pid_, &clock) != 0 || ::clock_gettime(clock, &used) != 0) return {};
  return used.tv_sec * 1s + used.tv_nsec * 1ns;
}

Fd Process::open_proc_file(const fs::path& path, int flags) {
  Fd file = open_file(fmt::format("/proc/{}", pid_) / path, flags);
  if (has_ended(0s)) throw Error(ErrorKind::unavailable, "process {} has ended", pid_);
  return file;
}

bool Process::has_ended(Duration patience) {
  pollfd ended{.fd = pidfd_.get(), .events = POLLIN, .revents = 0};
  if (::poll(&ended, 1, static_cast<int>(patience / 1ms)) != 1) return false;
  siginfo_t info{};
  if (::waitid(P_PIDFD, pidfd_.get(), &info, WEXITED | WNOHANG) == 0 && info.si_pid != 0) {
    status_ = info.si_code == CLD_EXITED ? ExitStatus{.code = info.si_status}
                                         : ExitStatus{.signal = info.si_status};
  }
  return true;
}

Task<std::optional<ExitStatus>> Process::wait(Deadline deadline) {
  const auto executor = co_await boost::asio::this_coro::executor;
  Stream watch(executor.context(), copy_pidfd());
  while (!has_ended(0s)) co_await watch.readable(deadline);
  co_return status_;
}

std::optional<ExitStatus> Process::wait_blocking(Duration patience) {
  if (!has_ended(patience)) throw Error(ErrorKind::timed_out, "timed out waiting for process {}", pid_);
  return status_;
}

Process spawn(const std::vector<std::string>& argv, const std::vector<int>& fds) {
  const auto program = find_program(argv.at(0));
  if (!program) {
    throw Error(ErrorKind::failed_precondition, "{} is not installed (`paddock doctor` gives the remedy)",
                argv[0]);
  }
  const int count = static_cast<int>(fds.size());
  // Copies above the target range, so that placing one descriptor cannot overwrite another.
  std::vector<Fd> sources;
  sources.reserve(fds.size());
  const Fd null = open_file("/dev/null", O_RDWR);
  for (const int fd : fds) {
    sources.emplace_back(
        check(::fcntl(fd < 0 ? null.get() : fd, F_DUPFD_CLOEXEC, count), "copy a descriptor"));
  }
  const std::vector<char*> arguments = c_strings(argv);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < count; ++i) ::posix_spawn_file_actions_adddup2(&actions, sources[i].get(), i);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, count);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  const int error = ::posix_spawn(&pid, program->c_str(), &actions, &attributes, arguments.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw Error::system(error, "start " + argv[0]);
  return Process::open(pid).value();  // An unreaped child always exists.
}

std::string run_program(const std::vector<std::string>& argv, Duration patience, std::string_view input) {
  const Fd source = make_memory_file("input");
  write_file(path_of(source), input);
  const Fd output = make_memory_file("output");
  const ExitStatus status =
      spawn(argv, {source.get(), output.get(), output.get()}).wait_blocking(patience).value();
  std::string text = read_file(path_of(output));
  if (!status.success())
    throw Error(ErrorKind::internal, "{} {}: {}", argv[0], status.describe(), trim(text));
  return text;
}

std::optional<fs::path> find_program(std::string_view name) {
  const auto runnable = [](const fs::path& path) { return ::access(path.c_str(), X_OK) == 0; };
  if (name.find('/') != std::string_view::npos) {
    return runnable(name) ? std::optional<fs::path>(name) : std::nullopt;
  }
  const char* path = std::getenv("PATH");
  const std::string folders = fmt::format("{}:/usr/sbin:/sbin", path != nullptr ? path : "/usr/bin:/bin");
  for (const fs::path folder : split(folders, ':')) {
    if (folder.is_absolute() && runnable(folder / name)) return folder / name;
  }
  return std::nullopt;
}

fs::path own_program() { return fs::read_symlink("/proc/self/exe"); }

StopSignals::StopSignals(Loop& loop) : signals_(loop, block_stop_signals()) {}

Task<int> StopSignals::next() {
  signalfd_siginfo info{};
  while (::read(signals_.fd(), &info, sizeof info) != sizeof info)
    co_await signals_.readable(kUntilCancelled);
  co_return static_cast<int>(info.ssi_signo);
}

}  // namespace paddock::sys
