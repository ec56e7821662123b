#include "jail/seccomp.h"

#include <sched.h>
#include <seccomp.h>

#include <memory>

#include "sys/error.h"
#include "sys/text.h"

namespace paddock::jail {
namespace {

constexpr std::string_view kCommonSyscalls =
    "access arch_prctl brk clock_getres clock_gettime clock_nanosleep close dup dup2 dup3 epoll_create1 "
    "epoll_ctl epoll_pwait epoll_wait eventfd2 execve exit exit_group faccessat faccessat2 fcntl fstat "
    "fstatfs "
    "futex getcwd getdents64 getegid geteuid getgid getpid getrandom gettid gettimeofday getuid lseek "
    "madvise "
    "mmap mprotect mremap munmap nanosleep newfstatat open openat pipe2 poll ppoll pread64 preadv prlimit64 "
    "pwrite64 pwritev read readlink readlinkat readv restart_syscall rseq rt_sigaction rt_sigprocmask "
    "rt_sigreturn rt_sigtimedwait sched_getaffinity sched_yield set_robust_list set_tid_address sigaltstack "
    "stat statfs statx sysinfo tgkill time uname write writev";

void require_seccomp(int result, std::string_view action) {
  if (result < 0) throw Error::system(-result, action);
}

}  // namespace

std::vector<Syscall> allow(std::string_view names) {
  std::vector<Syscall> calls;
  for (const std::string_view name : sys::split(names, ' ')) calls.push_back({.name = std::string(name)});
  return calls;
}

Syscall allow_ioctls(std::uint8_t family) {
  return {.name = "ioctl", .argument = 1, .mask = 0xff00, .value = std::uint64_t{family} << 8};
}

void restrict_syscalls(const std::vector<Syscall>& allowed) {
  std::vector<Syscall> calls = allow(kCommonSyscalls);
  calls.insert(calls.end(), allowed.begin(), allowed.end());
  calls.push_back({.name = "clone",
                   .mask = CLONE_THREAD | CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET,
                   .value = CLONE_THREAD});

  const std::unique_ptr<void, void (*)(scmp_filter_ctx)> filter(::seccomp_init(SCMP_ACT_ERRNO(EPERM)),
                                                                ::seccomp_release);
  for (const Syscall& call : calls) {
    const scmp_arg_cmp condition{call.argument, SCMP_CMP_MASKED_EQ, call.mask, call.value};
    require_seccomp(::seccomp_rule_add_array(filter.get(), call.pretend ? SCMP_ACT_ERRNO(0) : SCMP_ACT_ALLOW,
                                             ::seccomp_syscall_resolve_name(call.name.c_str()),
                                             call.mask == 0 ? 0 : 1, &condition),
                    "allow the system call " + call.name);
  }
  // clone3 hides its flags from seccomp, and libc falls back to clone when it seems absent.
  require_seccomp(::seccomp_rule_add(filter.get(), SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0),
                  "hide clone3");
  require_seccomp(::seccomp_load(filter.get()), "load the seccomp filter");
}

}  // namespace paddock::jail
