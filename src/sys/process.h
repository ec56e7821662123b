#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "sys/files.h"
#include "sys/stream.h"

namespace paddock::sys {

struct ExitStatus {
  int code = 0;
  int signal = 0;  // Zero unless a signal ended the process.

  bool success() const { return code == 0 && signal == 0; }
  std::string describe() const;
};

// A process, held by pidfd so that a recycled pid is never signalled. It is killed with its owner.
class Process {
 public:
  // Empty if there is no such process.
  static std::optional<Process> open(pid_t pid);

  Process(Process&&) noexcept = default;
  Process& operator=(Process&&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  Fd copy_pidfd() const;
  void signal(int number) const;
  // Whether any of its threads has yet to stop for a signal, or to end.
  bool is_running() const;
  // Zero once it has ended.
  Duration cpu_time() const;
  // Opens `path` below /proc/PID, and throws if the pid may have been another process's by then.
  Fd open_proc_file(const fs::path& path, int flags);

  // The status is known only for a child of this process.
  Task<std::optional<ExitStatus>> wait(Deadline deadline);
  std::optional<ExitStatus> wait_blocking(Duration patience);

  bool has_ended(Duration patience);

  // Lets it run on without an owner.
  void release() { pidfd_ = Fd(); }

 private:
  Process(pid_t pid, Fd pidfd) : pid_(pid), pidfd_(std::move(pidfd)) {}

  pid_t pid_;
  Fd pidfd_;
  std::optional<ExitStatus> status_;
};

// Starts `argv` in a session of its own. `fds[i]` becomes its descriptor i, with -1 for /dev/null.
Process spawn(const std::vector<std::string>& argv, const std::vector<int>& fds);

// Runs a short program, blocking, and throws its output if it fails.
std::string run_program(const std::vector<std::string>& argv, Duration patience = 60s,
                        std::string_view input = "");

// Searches PATH and the sbin folders.
std::optional<fs::path> find_program(std::string_view name);
fs::path own_program();

// Takes SIGINT, SIGTERM and SIGHUP as events. Make it before any thread.
class StopSignals {
 public:
  explicit StopSignals(Loop& loop);
  Task<int> next();

 private:
  Stream signals_;
};

}  // namespace paddock::sys
