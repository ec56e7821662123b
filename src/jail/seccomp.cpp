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

void restrict_syscalls(const std::vector<std::string>& allowed) {
  const std::unique_ptr<void, void (*)(scmp_filter_ctx)> filter(::seccomp_init(SCMP_ACT_ERRNO(EPERM)),
                                                                ::seccomp_release);
  const auto allow = [&](const std::string& name) {
    require_seccomp(
        ::seccomp_rule_add(filter.get(), SCMP_ACT_ALLOW, ::seccomp_syscall_resolve_name(name.c_str()), 0),
        "allow the system call " + name);
  };
  for (const std::string_view name : sys::split(kCommonSyscalls, ' ')) allow(std::string(name));
  for (const std::string& name : allowed) allow(name);

  // Threads only. clone3 hides its flags from seccomp, and libc falls back to clone when it seems absent.
  const scmp_arg_cmp is_thread{.arg = 0,
                               .op = SCMP_CMP_MASKED_EQ,
                               .datum_a = CLONE_THREAD | CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET,
                               .datum_b = CLONE_THREAD};
  require_seccomp(::seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW, SCMP_SYS(clone), 1, &is_thread),
                  "allow threads");
  require_seccomp(::seccomp_rule_add(filter.get(), SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0),
                  "hide clone3");
  require_seccomp(::seccomp_load(filter.get()), "load the seccomp filter");
}

}  // namespace paddock::jail
