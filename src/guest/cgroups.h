#pragma once

#include <cstdint>
#include <list>
#include <optional>

#include "guest/poller.h"
#include "model/process.h"
#include "sys/files.h"

namespace paddock::guest {

constexpr const char* kCommandsCgroup = "/sys/fs/cgroup/commands";

// One command's whole process tree, which no `setsid` or double fork leaves.
class Cgroup {
 public:
  Cgroup(Poller& poller, fs::path path, std::uint64_t max_tasks,
         const std::function<void(Cgroup&)>& on_population_change);
  ~Cgroup();

  int fd() const { return folder_.get(); }
  void kill();
  // The limit that the tree has run into, if any.
  std::optional<model::ExitCause> limit_reached();

 private:
  friend class Cgroups;

  bool populated() const;
  void count_limit_hits();

  fs::path path_;
  sys::Fd folder_;
  Watch population_;
  Watch task_events_;
  Watch memory_events_;
  std::uint64_t refused_forks_ = 0;
  std::uint64_t memory_kills_ = 0;
  std::uint64_t strikes_before_window_ = 0;
  Deadline window_end_;
  bool killed_ = false;
};

// Keeps commands from starving the agent or each other: together they get the guest's memory less a
// reserve, and each gets a limit on tasks and an equal share of the CPUs.
class Cgroups {
 public:
  Cgroups(Poller& poller, std::uint64_t agent_memory);

  // For all commands together.
  void set_limits(std::optional<std::uint32_t> cpus, std::uint32_t withheld_mib);

  Cgroup& acquire();
  // The command is over. Whatever it left running stays in the group.
  void release(Cgroup& group);

 private:
  Poller& poller_;
  std::uint64_t max_tasks_;
  std::uint64_t max_memory_;
  std::optional<std::uint32_t> cpus_;
  std::uint32_t withheld_mib_ = 0;
  std::uint64_t last_number_ = 0;
  std::list<Cgroup> groups_;
  // Making a cgroup costs more than starting a small program, so clean ones are used again.
  std::vector<Cgroup*> spare_;
};

}  // namespace paddock::guest
