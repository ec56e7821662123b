#include "engine/failures.h"

#include <csignal>

#include "sys/text.h"

namespace paddock::engine {
namespace {

std::optional<std::string> last_line_with(std::string_view text, std::string_view marker) {
  const std::size_t start = text.rfind(marker);
  if (start == std::string_view::npos) return std::nullopt;
  return sys::quote(sys::trim(text.substr(start, text.find('\n', start) - start)));
}

}  // namespace

std::uint64_t host_memory_kills() {
  return sys::find_counter(sys::read_file("/proc/vmstat"), "oom_kill").value_or(0);
}

model::Failure explain_vmm_exit(const std::optional<sys::ExitStatus>& status, std::string_view output,
                                std::uint64_t memory_kills_at_start) {
  // The status of an adopted process goes to another parent.
  if ((!status || status->signal == SIGKILL) && host_memory_kills() > memory_kills_at_start) {
    return {model::FailureReason::host_out_of_memory, "the VM was killed while the host was out of memory"};
  }
  std::string message = "the VMM " + (status ? status->describe() : "ended");
  if (!sys::trim(output).empty()) message += ": " + sys::quote(sys::trim(output), 1024);
  return {model::FailureReason::vmm_exited, message};
}

model::Failure explain_disk_fault(bool disk_full) {
  if (disk_full)
    return {model::FailureReason::host_disk_full, "the host's disk had no room for the guest's write"};
  return {model::FailureReason::host_disk_error, "the host could not read or write the guest's disk"};
}

model::Failure explain_guest_silence(std::string_view console) {
  if (last_line_with(console, "Kernel panic")) return explain_guest_shutdown(console);
  return {model::FailureReason::guest_unresponsive, "the guest has stopped answering"};
}

void keep_tail(std::string& console, std::string_view more) {
  console.append(more);
  console.erase(0, console.size() - std::min(console.size(), kConsoleKept));
}

model::Failure explain_guest_shutdown(std::string_view console) {
  const auto panic = last_line_with(console, "Kernel panic");
  if (!panic && last_line_with(console, "reboot: Power ")) {
    return {model::FailureReason::guest_powered_off, "the guest powered itself off"};
  }
  if (!panic) return {model::FailureReason::guest_rebooted, "the guest reset itself"};
  std::string cause = *panic;
  for (const char* marker : {"Oops: ", "RIP: 0010:"}) {
    if (const auto line = last_line_with(console, marker)) cause += ", " + *line;
  }
  return {model::FailureReason::guest_panicked,
          "the guest's kernel panicked: " + last_line_with(console, "paddock-guest: ").value_or(cause)};
}

}  // namespace paddock::engine
