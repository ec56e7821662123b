#include "jail/jail.h"

#include <poll.h>

#include <sstream>

#include "jail/helper_protocol.h"
#include "sys/text.h"

namespace paddock::jail {
namespace {

constexpr Duration kLaunchPatience = 30s;

std::string read_until_closed(const sys::Fd& pipe) {
  pollfd closed{.fd = pipe.get(), .events = 0, .revents = 0};
  ::poll(&closed, 1, kLaunchPatience / 1ms);
  sys::set_nonblocking(pipe.get());
  return sys::read_all(pipe.get()) + ((closed.revents & POLLHUP) != 0 ? "" : "it took too long");
}

}  // namespace

sys::Process launch(const Spec& spec, int output, const std::vector<int>& fds) {
  const sys::Fd request = sys::make_memory_file("jail");
  sys::write_file(sys::path_of(request), sys::encode(HelperRequest{spec, static_cast<int>(fds.size())}));
  sys::Pipe report = sys::make_pipe();
  std::vector<int> helper_fds{request.get(), report.writer.get(), output};
  helper_fds.insert(helper_fds.end(), fds.begin(), fds.end());

  // A fresh, single-threaded process does the set-up: forking the server would stall it and its memory.
  sys::Process helper = sys::spawn({"/proc/self/exe", std::string(kHelperCommand)}, helper_fds);
  report.writer = sys::Fd();
  const std::string text = read_until_closed(report.reader);

  const std::size_t line_end = text.find('\n');
  const auto pid = sys::parse_number<pid_t>(std::string_view(text).substr(0, line_end));
  auto process = pid ? sys::Process::open(*pid) : std::nullopt;
  const std::string problem = pid ? text.substr(line_end + 1) : text;
  if (process && problem.empty()) return std::move(*process);
  throw Error(ErrorKind::failed_precondition, "cannot jail {}: {}", spec.argv.at(0),
              problem.empty() ? "the helper " + helper.wait_blocking(1s).value().describe() : problem);
}

std::optional<std::string> fingerprint_of(pid_t pid) {
  const auto status = sys::read_file_if_exists(fmt::format("/proc/{}/stat", pid));
  if (!status || status->empty()) return std::nullopt;
  // The start time is field 22. Fields are counted from the name's end, as the name may hold anything.
  const auto fields = sys::split(std::string_view(*status).substr(status->rfind(')') + 2), ' ');
  return fmt::format("{} {} {}", pid, fields.at(19), sys::read_file("/proc/sys/kernel/random/boot_id"));
}

std::optional<sys::Process> find(const fs::path& pid_file) {
  const std::string recorded = sys::read_file_if_exists(pid_file).value_or("");
  const auto pid = sys::parse_number<pid_t>(sys::split(recorded, ' ')[0]);
  if (!pid) return std::nullopt;
  // Opened first and checked second, so the check is about the process that is held.
  auto process = sys::Process::open(*pid);
  if (!process) return std::nullopt;
  bool same = false;
  try {
    same = fingerprint_of(*pid) == recorded;
  } catch (const Error&) {
    process->release();
    throw;
  }
  if (same) return process;
  process->release();
  return std::nullopt;
}

std::vector<Mount> system_libraries() {
  std::vector<Mount> mounts;
  for (const char* path : {"/usr/lib", "/usr/lib64", "/lib", "/lib64", "/etc/ld.so.cache"}) {
    if (fs::exists(path)) mounts.push_back({path, path, Access::execute});
  }
  return mounts;
}

sys::Fd copy_own_program(const char* name) {
  const sys::Fd program = sys::make_memory_file(name);
  sys::copy_sparse(sys::open_file("/proc/self/exe", O_RDONLY).get(), program.get());
  sys::seal(program);
  return sys::open_file(sys::path_of(program), O_RDONLY);
}

bool has_own_uids() {
  std::istringstream map(sys::read_file("/proc/self/uid_map"));
  std::uint64_t inside = 0;
  std::uint64_t outside = 0;
  std::uint64_t count = 0;
  map >> inside >> outside >> count;
  return ::geteuid() == 0 && inside == 0 && count >= (std::uint64_t{1} << 31);
}

}  // namespace paddock::jail
