#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "sys/json.h"
#include "sys/process.h"

// Runs a program that reads hostile bytes with nothing but what it needs. docs/security.md lists the walls.
namespace paddock::jail {

// `paddock` must pass this first argument to `helper_main`.
constexpr std::string_view kHelperCommand = "__jail";

enum class Access : std::uint8_t { read, execute, write, device };
BOOST_DESCRIBE_ENUM(Access, read, execute, write, device)

struct Mount {
  std::string source;
  std::string target;
  Access access = Access::read;  // A writable file is handed to the jail's uid.
};
BOOST_DESCRIBE_STRUCT(Mount, (), (source, target, access))

// A system call that is allowed, perhaps only when one of its arguments, masked, has a value.
struct Syscall {
  std::string name;
  unsigned argument = 0;
  std::uint64_t mask = 0;
  std::uint64_t value = 0;
  bool pretend = false;  // It reports success and does nothing.
};
BOOST_DESCRIBE_STRUCT(Syscall, (), (name, argument, mask, value, pretend))

// Takes names separated by spaces.
std::vector<Syscall> allow(std::string_view names);
// One family of requests, such as 'T' for terminals and tap devices.
Syscall allow_ioctls(std::uint8_t family);

// A tap device in the jail's network namespace, which the program gets open or opens itself.
enum class Tap : std::uint8_t { none, as_next_descriptor, by_name };
BOOST_DESCRIBE_ENUM(Tap, none, as_next_descriptor, by_name)
constexpr const char* kTapName = "tap0";

struct Spec {
  std::vector<std::string> argv;  // The first is a path inside the jail.
  std::vector<Mount> mounts;
  std::vector<Syscall> syscalls;  // Allowed beyond those that every threaded program makes.
  std::uint64_t max_file_size = 0;
  std::uint64_t max_open_files = 256;
  // Names the process before it can run, so that a crash of the caller never loses track of it.
  std::string pid_file;
  // Whether it dies with the thread that starts it.
  bool dies_with_caller = false;
  // Otherwise it has a network namespace with nothing in it but the tap.
  bool shares_host_network = false;
  Tap tap = Tap::none;
  // If not zero, the size of a writable /run in memory.
  std::uint64_t run_folder_size = 0;
  // A cgroup to make and start in, with the values of its control files.
  std::optional<std::string> cgroup;
  std::map<std::string, std::string> cgroup_limits;
  // Where jails get a host uid each: this picks it, so that the next such jail owns the files that this one
  // makes.
  std::optional<std::uint32_t> lasting_owner;
  std::vector<std::string> environment;  // Each is NAME=VALUE.
  // It yields the CPU and the disk to sandboxes.
  bool low_priority = false;
  // One of its descriptors, to be its stdout in place of `output`.
  std::optional<int> stdout_fd;
  // One of its descriptors, a pipe. The jail is then built at once, and the program starts when a byte comes.
  std::optional<int> start_fd;
};
BOOST_DESCRIBE_STRUCT(Spec, (),
                      (argv, mounts, syscalls, max_file_size, max_open_files, pid_file, dies_with_caller,
                       shares_host_network, tap, run_folder_size, cgroup, cgroup_limits, lasting_owner,
                       environment, low_priority, stdout_fd, start_fd))

// The program's first descriptor after stdin, stdout and stderr.
constexpr int kFirstFd = 3;

// Blocks until the program runs, as a child of the caller. It gets `output` as stdout and stderr, and
// `fds` from `kFirstFd` on. A descriptor can be opened anew through /proc with the rights of its file,
// so anything that must stay unchanged goes in as a mount or as a sealed memory file.
sys::Process launch(const Spec& spec, int output, const std::vector<int>& fds);

// The process that a pid file names, if it still exists.
std::optional<sys::Process> find(const fs::path& pid_file);

// What a dynamically linked program needs to start.
std::vector<Mount> system_libraries();

// This program, sealed in memory under `name`, for a jail to run through /proc/self/fd. Its file may have
// been replaced by an upgrade, or be closed to the jail's uid.
sys::Fd copy_own_program(const char* name);

// Whether jails get a host uid each. That takes root with the whole range of uids.
bool has_own_uids();

// Moves this process, which must have one thread, into a jail's network namespace. It and the programs that
// it runs can then administer that.
void enter_network_of(int pidfd);

int helper_main();

}  // namespace paddock::jail
