#include "cli/remote_command.h"

#include <sys/stat.h>

#include "cli/lifecycle.h"
#include "cli/remote_process.h"
#include "sys/crypto.h"

namespace paddock::cli {
namespace {

// How long a command gets to act on Ctrl-C before it is killed.
constexpr Duration kSignalGrace = 2s;

bool stdin_is_null() {
  struct stat in{};
  struct stat null{};
  return ::fstat(STDIN_FILENO, &in) == 0 && ::stat("/dev/null", &null) == 0 && S_ISCHR(in.st_mode) &&
         in.st_rdev == null.st_rdev;
}

}  // namespace

RemoteCommand::RemoteCommand(Context& context, ApiClient& api, const std::string& sandbox_id,
                             const CommandOptions& options)
    : context_(context), api_(api), sandbox_path_(sandbox_path(sandbox_id)), has_stdin_(!stdin_is_null()) {
  json::object body = command_body(options);
  body["open_stdin"] = has_stdin_;
  start_ = api.request("POST", sandbox_path_ + "/commands", body);
  start_.headers.add("accept", std::string(http::kEventStreamType));
}

Task<int> RemoteCommand::run() {
  std::exception_ptr error;
  try {
    co_await sys::race(follow(), sys::race(forward_stdin(), forward_signals()));
    co_return exit_code_.value();
  } catch (const Error& failure) {
    if (const auto code = report_failed_start(failure)) co_return *code;
    error = std::current_exception();
  }
  // As on the host, a command does not outlive the pipeline that it writes to.
  if (started_) co_await act("kill");
  std::rethrow_exception(error);
}

Task<> RemoteCommand::follow() {
  while (!exit_code_) {
    try {
      if (asleep_) co_await wait_for_wake(api_, sandbox_path_, last_heard_);
      asleep_ = false;
      co_await follow_once();
    } catch (const Error& error) {
      if (!process_path_.empty() && is_asleep(error.detail("state"))) {
        if (!std::exchange(asleep_, true)) tell("the sandbox has been suspended; waiting for it to wake");
        continue;
      }
      const bool never_reached = process_path_.empty() && error.detail("code").empty();
      if (!is_transient(error) || never_reached || Clock::now() > last_heard_ + kReconnectPatience) throw;
    }
    if (!exit_code_) co_await sys::sleep_until(after(kReconnectInterval));
  }
}

Task<> RemoteCommand::follow_once() {
  require_repeatable(began_);
  http::ClientRequest request = start_;
  if (!last_event_id_.empty()) request.headers.add("last-event-id", last_event_id_);
  std::unique_ptr<http::Client> connection = api_.take_connection();
  const http::Response response = co_await connection->send(request, after(kSilencePatience));
  if (!response.headers.lists("content-type", http::kEventStreamType)) {
    const std::string body = co_await connection->read_all(after(kSilencePatience));
    const json::value handle = parse_answer(response.status, body);
    process_path_ = sandbox_path_ + "/processes/" + text_at(handle, "process_id");
    throw Error(ErrorKind::unavailable, "the sandbox is not answering");
  }
  for (http::SseParser parser;;) {
    const std::string bytes = co_await connection->read_some(after(kSilencePatience));
    if (bytes.empty()) break;
    co_await handle(parser.feed(bytes));
    if (started_) last_heard_ = Clock::now();
  }
  api_.give_back(std::move(connection));
}

Task<> RemoteCommand::handle(const std::vector<http::SseParser::Event>& events) {
  for (const http::SseParser::Event& event : events) {
    if (event.data.empty()) continue;
    const json::value data = sys::parse_json(event.data);
    if (event.name == "stdout" || event.name == "stderr") {
      std::string output = sys::decode_base64(data.at("data_base64").as_string()).value();
      co_await context_.write(event.name == "stdout" ? STDOUT_FILENO : STDERR_FILENO, std::move(output));
    } else if (event.name == "command") {
      process_path_ = sandbox_path_ + "/processes/" + text_at(data.at("command"), "process_id");
    } else if (event.name == "process_started") {
      started_ = true;
      started_event_.notify();
    } else if (event.name == "resync_required") {
      tell("some output is missing here: it was dropped while the connection was down");
    } else if (event.name == "process_exited") {
      exit_code_ = report_exit(data);
    } else if (event.name == "error") {
      throw error_from(data);
    }
    if (!event.id.empty()) last_event_id_ = event.id;
  }
}

Task<> RemoteCommand::forward_stdin() {
  while (!started_) co_await started_event_.wait(kUntilCancelled);
  for (std::uint64_t offset = 0; has_stdin_;) {
    std::string data = co_await context_.read(STDIN_FILENO);
    const std::size_t size = data.size();
    co_await send_input(std::move(data), offset);
    offset += size;
    if (size == 0) break;
  }
  co_await sys::sleep_until(kUntilCancelled);  // The end of input is not the end of the command.
}

Task<> RemoteCommand::send_input(std::string data, std::uint64_t offset) {
  http::ClientRequest request = api_.request(
      "POST", fmt::format("{}:input?wake=false&offset={}&close={}", process_path_, offset, data.empty()));
  request.headers.add("content-type", "application/octet-stream");
  request.body = std::move(data);
  // The offset makes a retry safe. If the server stays away, `follow` gives up for both.
  for (;;) {
    try {
      while (asleep_) co_await sys::sleep_until(after(kReconnectInterval));
      co_await api_.send(request);
      co_return;
    } catch (const Error& error) {
      // The command has closed its stdin, or `follow` is about to learn what else happened.
      has_stdin_ = is_transient(error) || is_asleep(error.detail("state"));
      if (!has_stdin_) co_return;
    }
    co_await sys::sleep_until(after(kReconnectInterval));
  }
}

Task<> RemoteCommand::forward_signals() {
  const int signal = co_await context_.signals.next();
  const Deadline grace_end = after(kSignalGrace);
  co_await sys::race(pass_on(signal), sys::sleep_until(grace_end));
  co_await until_signal(context_, sys::sleep_until(grace_end));
  co_await sys::race(act("kill"), sys::sleep_until(after(kSignalGrace)));
  exit_code_ = exit_code_.value_or(128 + signal);
}

Task<> RemoteCommand::pass_on(int signal) {
  while (!started_) co_await started_event_.wait(kUntilCancelled);
  json::value body = json::object{{"signal", signal}};
  co_await act("signal", std::move(body));
}

Task<> RemoteCommand::act(std::string action, json::value body) {
  if (process_path_.empty()) co_return;
  try {
    co_await api_.send(api_.request("POST", process_path_ + ":" + action, body));
  } catch (const Error& error) {
    const bool gone = error.detail("reason") == "sandbox_not_running" || error.detail("code") == "not_found";
    if (!gone) tell(fmt::format("cannot {} the command: {}", action, error.what()));
  }
}

}  // namespace paddock::cli
