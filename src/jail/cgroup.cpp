#include "jail/cgroup.h"

#include <sys/stat.h>

#include <thread>

#include "sys/error.h"
#include "sys/text.h"
#include "sys/time.h"

namespace paddock::jail {
namespace {

constexpr const char* kCgroupRoot = "/sys/fs/cgroup";
// Version 1 says "no limit" with a number near the largest.
constexpr std::uint64_t kUnlimitedFrom = std::uint64_t{1} << 62;

// From the top down to this process's own. The controller is empty for version 2.
std::vector<fs::path> own_cgroups(std::string_view controller) {
  std::vector<fs::path> chain;
  const std::string memberships = sys::read_file("/proc/self/cgroup");
  for (const std::string_view line : sys::split(memberships, '\n')) {
    const auto fields = sys::split(line, ':');
    if (fields.size() != 3 || fields[1] != controller) continue;
    chain.push_back(controller.empty() ? fs::path(kCgroupRoot) : fs::path(kCgroupRoot) / controller);
    for (const fs::path& name : fs::path(fields[2]).relative_path()) chain.push_back(chain.back() / name);
  }
  return chain;
}

void enable_controllers(const fs::path& group) {
  const std::string available = fmt::format(" {} ", sys::trim(sys::read_file(group / "cgroup.controllers")));
  for (const char* controller : {" cpu ", " memory ", " pids "}) {
    if (available.find(controller) == std::string::npos) {
      throw Error(ErrorKind::failed_precondition, "{} lacks the{}controller", group.native(), controller);
    }
  }
  if (group != kCgroupRoot && !sys::read_file(group / "cgroup.procs").empty()) {
    throw Error(ErrorKind::failed_precondition, "{} holds processes, so it cannot limit cgroups below it",
                group.native());
  }
  sys::write_file(group / "cgroup.subtree_control", "+cpu +memory +pids");
}

void make_folder(const fs::path& group) {
  const int result = ::mkdir(group.c_str(), 0755);
  if (result != 0 && errno != EEXIST) sys::check(result, "make the cgroup {}", group.native());
}

// Linux asks for it of the nearest cgroup that contains both places.
void require_right_to_move(const fs::path& destination) {
  fs::path common = kCgroupRoot;
  for (const fs::path& group : own_cgroups("")) {
    if (destination.native().starts_with(group.native() + "/")) common = group;
  }
  sys::check(::access((common / "cgroup.procs").c_str(), W_OK), "move processes within {}", common.native());
}

fs::path default_cgroup_parent() {
  if (!fs::exists(fs::path(kCgroupRoot) / "cgroup.controllers")) {
    throw Error(ErrorKind::failed_precondition, "this host uses cgroup v1");
  }
  if (own_memory_limit()) {
    throw Error(ErrorKind::failed_precondition,
                "Paddock runs under a memory limit, which VMs elsewhere would escape");
  }
  for (const fs::path& group : own_cgroups("")) {
    if (::access((group / "cgroup.procs").c_str(), W_OK) != 0) continue;
    enable_controllers(group);
    return group / "paddock";
  }
  throw Error(ErrorKind::failed_precondition, "no cgroup above this process is delegated to its user");
}

}  // namespace

fs::path prepare_cgroup_parent(const std::optional<fs::path>& chosen) {
  fs::path parent = chosen ? *chosen : default_cgroup_parent();
  require_right_to_move(parent);
  make_folder(parent);
  enable_controllers(parent);
  // What killed runs have left. Only an empty cgroup can be removed, and a young one may be about to be
  // filled.
  for (const auto& entry : fs::directory_iterator(parent)) {
    std::error_code gone;
    const bool old = entry.last_write_time(gone) < fs::file_time_type::clock::now() - 1h;
    if (old && entry.path().filename().native().starts_with("vm_")) ::rmdir(entry.path().c_str());
  }
  return parent;
}

sys::Fd make_cgroup(const fs::path& path, const std::map<std::string, std::string>& limits) {
  make_folder(path);
  for (const auto& [file, value] : limits) sys::write_file(path / file, value);
  return sys::open_file(path, O_RDONLY | O_DIRECTORY);
}

void remove_cgroup(const fs::path& path) {
  for (const Deadline deadline = after(2s);
       ::rmdir(path.c_str()) != 0 && errno == EBUSY && Clock::now() < deadline;) {
    std::this_thread::sleep_for(1ms);
  }
}

std::optional<std::uint64_t> own_memory_limit() {
  std::uint64_t lowest = kUnlimitedFrom;
  for (const auto& [controller, file] :
       {std::pair{"", "memory.max"}, std::pair{"memory", "memory.limit_in_bytes"}}) {
    for (const fs::path& group : own_cgroups(controller)) {
      const std::string text = sys::read_file_if_exists(group / file).value_or("");
      lowest = std::min(lowest, sys::parse_number<std::uint64_t>(sys::trim(text)).value_or(lowest));
    }
  }
  return lowest < kUnlimitedFrom ? std::optional(lowest) : std::nullopt;
}

}  // namespace paddock::jail
