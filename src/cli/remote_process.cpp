#include "cli/remote_process.h"

#include "cli/lifecycle.h"

namespace paddock::cli {
namespace {

// The server forgets a request after a day, and would then start the command anew.
constexpr auto kRepeatableFor = 23h + 50min;

std::string_view explain_cause(std::string_view cause) {
  if (cause == "out_of_memory") return "the sandbox ran out of memory (--memory gives it more)";
  if (cause == "disk_full") return "the sandbox's disk is full (--disk gives it more)";
  if (cause == "process_limit") return "the command reached its limit on processes and threads";
  return cause;
}

}  // namespace

json::object command_body(const CommandOptions& options) {
  return {{"command", sys::to_json(options.argv)},
          {"cwd", sys::to_json(options.cwd)},
          {"user", sys::to_json(options.user)},
          {"timeout", sys::to_json(options.timeout)},
          {"env", environment_from(options.env)}};
}

void require_repeatable(Time began) {
  if (sys::now() > began + kRepeatableFor)
    throw Error(ErrorKind::conflict, "a command cannot be attached to again after a day");
}

bool is_transient(const Error& error) {
  return error.kind() == ErrorKind::unavailable || error.kind() == ErrorKind::timed_out;
}

bool is_asleep(std::string_view state) {
  constexpr std::array<std::string_view, 4> kStates{"pausing", "paused", "suspending", "suspended"};
  return std::ranges::find(kStates, state) != kStates.end();
}

// By looking, since attaching again might be what wakes it.
Task<> wait_for_wake(ApiClient& api, std::string sandbox_path, Deadline& last_heard) {
  for (;;) {
    co_await sys::sleep_until(after(kReconnectInterval));
    const json::value sandbox = co_await api.get(sandbox_path);
    last_heard = Clock::now();
    if (!is_asleep(text_at(sandbox, "state"))) co_return;
  }
}

int report_exit(const json::value& event) {
  if (text_at(event, "status") == "timed_out") tell("the command timed out");
  if (const std::string cause = text_at(event, "cause"); !cause.empty()) tell(explain_cause(cause));
  return sys::from_json<int>(event.at("exit_code"));
}

std::optional<int> report_failed_start(const Error& error) {
  const std::string_view reason = error.detail("reason");
  if (reason != "program_not_found" && reason != "cannot_execute") return std::nullopt;
  tell(error.what());
  return reason == "program_not_found" ? 127 : 126;
}

}  // namespace paddock::cli
