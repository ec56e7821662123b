#include "guest/launch.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <system_error>

#include "guest/paths.h"
#include "sys/text.h"

namespace paddock::guest {
namespace {

// The child shares errno and every libc lock with the running agent, so it may call nothing in libc.
template <class A = long, class B = long, class C = long>
[[gnu::always_inline]] inline long raw_syscall(long number, A a = 0, B b = 0, C c = 0, long d = 0) {
  long result = 0;  // NOLINT(misc-const-correctness): the assembly writes it.
  asm volatile("mov %5, %%r10\n syscall"
               : "=a"(result)
               : "a"(number), "D"(a), "S"(b), "d"(c), "r"(d)
               : "rcx", "r10", "r11", "memory");
  return result;
}

// libc has no clone3, the only call that starts a child inside a cgroup.
long clone_and_call(clone_args& arguments, void (*entry)(Launch*), Launch* launch) {
  long result = 0;  // NOLINT(misc-const-correctness): the assembly writes it.
  asm volatile(
      "syscall\n"
      "test %%rax, %%rax\n"
      "jnz 1f\n"
      "mov %%rdx, %%rdi\n"
      "call *%%rbx\n"
      "1:"
      : "=a"(result)
      : "a"(long{SYS_clone3}), "D"(&arguments), "S"(sizeof arguments), "d"(launch), "b"(entry)
      : "rcx", "r11", "memory", "cc");
  return result;
}

std::vector<std::string> places_to_look(const std::string& program, const std::string& path) {
  if (program.find('/') != std::string::npos) return {program};
  std::vector<std::string> places;
  if (program.size() > NAME_MAX) return places;
  for (const std::string_view folder : sys::split(path, ':')) {
    places.push_back(std::string(folder.empty() ? "." : folder) + "/" + program);
  }
  return places;
}

}  // namespace

Launch::Launch(const model::Command& command, const model::Environment& env, Account account)
    : account_(std::move(account)),
      cwd_(command.cwd ? resolve(account_, *command.cwd) : account_.workdir),
      cwd_required_(command.cwd.has_value()),
      has_terminal_(command.terminal.has_value()),
      arguments_(command.argv),
      candidates_(places_to_look(command.argv.at(0), env.at("PATH"))) {
  for (const auto& [name, value] : env) environment_.push_back(fmt::format("{}={}", name, value));
  argv_ = sys::c_strings(arguments_);
  envp_ = sys::c_strings(environment_);
  paths_ = sys::c_strings(candidates_);
}

pid_t Launch::start(int cgroup, std::array<int, 3> stdio) {
  stdio_ = stdio;
  clone_args arguments{};
  arguments.flags = CLONE_VM | CLONE_INTO_CGROUP;
  arguments.exit_signal = SIGCHLD;
  arguments.stack = reinterpret_cast<std::uintptr_t>(stack_.data());
  arguments.stack_size = stack_.size();
  arguments.cgroup = cgroup;
  const long pid = clone_and_call(arguments, run_child, this);
  if (pid < 0) throw Error::system(static_cast<int>(-pid), "start a process");
  return static_cast<pid_t>(pid);
}

void Launch::run_child(Launch* self) {
  const std::uint64_t no_signals = 0;
  raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, &no_signals, 0L, sizeof no_signals);
  raw_syscall(SYS_setsid);
  for (int fd = 0; fd < 3; ++fd) raw_syscall(SYS_dup2, self->stdio_[fd], fd);

  if (self->has_terminal_) raw_syscall(SYS_ioctl, 0L, TIOCSCTTY);
  const Account& account = self->account_;
  long result = raw_syscall(SYS_setgroups, account.groups.size(), account.groups.data());
  if (result == 0) result = raw_syscall(SYS_setgid, account.gid);
  if (result == 0) result = raw_syscall(SYS_setuid, account.uid);
  if (result != 0) self->give_up(Step::become_user, result);

  result = raw_syscall(SYS_chdir, self->cwd_.c_str());
  if (result != 0 && self->cwd_required_) self->give_up(Step::enter_folder, result);

  result = -ENOENT;
  for (char* const* path = self->paths_.data(); *path != nullptr; ++path) {
    // A failed exec costs far more than this look.
    long attempt = raw_syscall(SYS_access, *path, F_OK);
    if (attempt != 0) continue;
    attempt = raw_syscall(SYS_execve, *path, self->argv_.data(), self->envp_.data());
    result = attempt == -ENOENT ? -ELIBACC : attempt;
    if (attempt != -EACCES) break;
  }
  self->give_up(Step::execute, result);
}

void Launch::give_up(Step step, long result) {
  failed_step_ = step;
  failed_errno_ = static_cast<int>(-result);
  for (;;) raw_syscall(SYS_exit, 127);
}

std::optional<Error> Launch::failure() const {
  if (failed_step_ == Step::none) return std::nullopt;
  const int cause = failed_errno_;
  const std::string text = std::generic_category().message(cause);
  const std::string program = sys::quote(arguments_[0]);
  const auto error = [](const char* reason, const std::string& message) {
    return Error(ErrorKind::invalid, "{}", message).with("reason", reason);
  };
  if (failed_step_ == Step::become_user) {
    return error("cannot_start", fmt::format("cannot become {}: {}", sys::quote(account_.name), text));
  }
  if (failed_step_ == Step::enter_folder) {
    return error("bad_cwd", fmt::format("cannot enter {}: {}", sys::quote(cwd_), text));
  }
  if (cause == ENOENT)
    return error("program_not_found", fmt::format("cannot run {}: no such program", program));
  return error("cannot_execute", fmt::format("cannot run {}: {}", program,
                                             cause == ELIBACC ? "its interpreter is missing" : text));
}

}  // namespace paddock::guest
