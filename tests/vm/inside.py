"""Makes system calls as a live VMM, so that they meet its real namespaces, uid and seccomp filter."""

import ctypes
import errno
import os
import signal

libc = ctypes.CDLL(None, use_errno=True)
libc.ptrace.argtypes = [ctypes.c_long] * 2 + [ctypes.c_void_p] * 2
SINGLESTEP, GETREGS, SETREGS, ATTACH, DETACH = 9, 12, 13, 16, 17
WAIT_ALL = 0x40000000
REGISTERS = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp".split()
NUMBERS = {
    "write": 1,
    "open": 2,
    "mmap": 9,
    "ioctl": 16,
    "socket": 41,
    "fork": 57,
    "kill": 62,
    "ftruncate": 77,
    "chmod": 90,
    "fchmod": 91,
    "ptrace": 101,
    "fallocate": 285,
}


class Inside:
    def __init__(self, pid):
        self.pid = pid
        self.killed = False

    def ptrace(self, request, data=None):
        if libc.ptrace(request, self.pid, None, data) != 0:
            raise OSError(ctypes.get_errno(), "ptrace")

    def __enter__(self):
        self.ptrace(ATTACH)
        os.waitpid(self.pid, WAIT_ALL)
        self.saved = (ctypes.c_long * 27)()
        self.ptrace(GETREGS, self.saved)
        self.memory = os.open(f"/proc/{self.pid}/mem", os.O_RDWR)
        with open(f"/proc/{self.pid}/maps") as maps:
            vdso = int(next(line for line in maps if "[vdso]" in line).split("-")[0], 16)
        self.syscall_instruction = vdso + os.pread(self.memory, 8192, vdso).index(b"\x0f\x05")
        return self

    def __exit__(self, *_):
        os.close(self.memory)
        if not self.killed:
            self.ptrace(SETREGS, self.saved)
            self.ptrace(DETACH)

    def call(self, name, *arguments):
        """Returns the result, which is minus the errno on failure, and EPERM for any refusal by seccomp."""
        registers = (ctypes.c_long * 27)(*self.saved)
        values = {"rax": NUMBERS[name], "orig_rax": -1, "rip": self.syscall_instruction}
        for i, (register, value) in enumerate(zip(("rdi", "rsi", "rdx", "r10", "r8", "r9"), arguments)):
            if not isinstance(value, int):
                address = self.saved[REGISTERS.index("rsp")] - 1024 * (i + 2)
                os.pwrite(self.memory, os.fsencode(value) + b"\0", address)
                value = address
            values[register] = value
        for register, value in values.items():
            registers[REGISTERS.index(register)] = value
        self.ptrace(SETREGS, registers)
        while registers[REGISTERS.index("rip")] == self.syscall_instruction:  # A signal may come first.
            self.ptrace(SINGLESTEP)
            status = os.waitpid(self.pid, WAIT_ALL)[1]
            self.killed = not os.WIFSTOPPED(status)
            if self.killed or os.WSTOPSIG(status) == signal.SIGSYS:  # The VMM's own filter.
                return -errno.EPERM
            self.ptrace(GETREGS, registers)
        return registers[REGISTERS.index("rax")]
