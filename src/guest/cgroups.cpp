#include "guest/cgroups.h"

#include <sys/stat.h>

#include <array>
#include <csignal>

#include "guest/boot.h"
#include "sys/error.h"

namespace paddock::guest {
namespace {

constexpr std::size_t kMaxSpare = 8;

// A tree that keeps hitting its limits is forking without end, and would never let go by itself.
constexpr Duration kStrikeWindow = 10s;
constexpr std::uint64_t kRunawayStrikes = 64;
constexpr std::uint64_t kStrikesPerMemoryKill = 8;

sys::Fd make_cgroup(const fs::path& path) {
  sys::check(::mkdir(path.c_str(), 0755), "make the cgroup {}", path.native());
  return sys::open_file(path, O_RDONLY | O_DIRECTORY);
}

// Reading an event file also clears its notification.
std::uint64_t read_counter(const Watch& file, std::string_view key) {
  std::array<char, 256> text{};
  const ssize_t size = ::pread(file.fd(), text.data(), text.size(), 0);
  return sys::find_counter(std::string_view(text.data(), std::max<ssize_t>(size, 0)), key).value_or(0);
}

}  // namespace

Cgroup::Cgroup(Poller& poller, fs::path path, std::uint64_t max_tasks,
               const std::function<void(Cgroup&)>& on_population_change)
    : path_(std::move(path)),
      folder_(make_cgroup(path_)),
      population_(poller, sys::open_file(path_ / "cgroup.events", O_RDONLY), EPOLLPRI | EPOLLET,
                  [this, on_population_change] { on_population_change(*this); }),
      task_events_(poller, sys::open_file(path_ / "pids.events", O_RDONLY), EPOLLPRI | EPOLLET,
                   [this] { count_limit_hits(); }),
      memory_events_(poller, sys::open_file(path_ / "memory.events", O_RDONLY), EPOLLPRI | EPOLLET,
                     [this] { count_limit_hits(); }) {
  population_.set_enabled(false);
  sys::write_file(path_ / "pids.max", std::to_string(max_tasks));
}

Cgroup::~Cgroup() { ::rmdir(path_.c_str()); }

void Cgroup::kill() {
  killed_ = true;
  const sys::Fd file(::openat(fd(), "cgroup.kill", O_WRONLY | O_CLOEXEC));
  if (file) sys::try_write(file.get(), "1");
}

std::optional<model::ExitCause> Cgroup::limit_reached() {
  count_limit_hits();
  if (refused_forks_ > 0) return model::ExitCause::process_limit;
  if (memory_kills_ > 0) return model::ExitCause::out_of_memory;
  return std::nullopt;
}

bool Cgroup::populated() const { return read_counter(population_, "populated") != 0; }

void Cgroup::count_limit_hits() {
  const auto strikes = [this] { return refused_forks_ + memory_kills_ * kStrikesPerMemoryKill; };
  if (Clock::now() > window_end_) {
    window_end_ = after(kStrikeWindow);
    strikes_before_window_ = strikes();
  }
  refused_forks_ = read_counter(task_events_, "max");
  memory_kills_ = read_counter(memory_events_, "oom_kill");
  if (!killed_ && strikes() >= strikes_before_window_ + kRunawayStrikes) kill();
}

Cgroups::Cgroups(Poller& poller, std::uint64_t agent_memory)
    : poller_(poller),
      max_tasks_((memory_figure("MemTotal:") / kGiB + 1) * 1024),
      max_memory_(memory_figure("MemAvailable:") - agent_memory) {
  const fs::path commands = kCommandsCgroup;
  constexpr std::string_view kControllers = "+cpu +memory +pids";
  sys::write_file(commands.parent_path() / "cgroup.subtree_control", kControllers);
  make_cgroup(commands);
  sys::write_file(commands / "cgroup.subtree_control", kControllers);
  sys::write_file(commands / "memory.max", std::to_string(max_memory_));
}

void Cgroups::set_limits(std::optional<std::uint32_t> cpus, std::uint32_t withheld_mib) {
  const fs::path commands = kCommandsCgroup;
  if (std::exchange(cpus_, cpus) != cpus)
    sys::write_file(commands / "cpu.max", cpus ? fmt::format("{} 100000", *cpus * 100'000) : "max");
  if (std::exchange(withheld_mib_, withheld_mib) != withheld_mib) {
    const std::uint64_t withheld = std::min(withheld_mib * kMiB, max_memory_ - 128 * kMiB);
    sys::write_file(commands / "memory.max", std::to_string(max_memory_ - withheld));
  }
}

Cgroup& Cgroups::acquire() {
  if (!spare_.empty()) {
    Cgroup& group = *spare_.back();
    spare_.pop_back();
    return group;
  }
  const fs::path path = fs::path(kCommandsCgroup) / std::to_string(++last_number_);
  return groups_.emplace_back(poller_, path, max_tasks_, [this](Cgroup& group) { release(group); });
}

void Cgroups::release(Cgroup& group) {
  const bool populated = group.populated();
  group.population_.set_enabled(populated);
  if (populated) return;
  if (!group.limit_reached() && !group.killed_ && spare_.size() < kMaxSpare) {
    spare_.push_back(&group);
  } else {
    groups_.remove_if([&](const Cgroup& other) { return &other == &group; });
  }
}

}  // namespace paddock::guest
