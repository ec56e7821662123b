#include <set>

#include <fmt/ranges.h>

#include "api/mcp/text.h"
#include "api/mcp/tools.h"
#include "sys/crypto.h"
#include "sys/ids.h"

namespace paddock::api::mcp {

namespace {

constexpr const char* kInBashIfAny =
    R"(command -v bash >/dev/null && exec bash -c "$0"; exec /bin/sh -c "$0")";

constexpr std::int64_t kLongestTimeoutSeconds = 3600;
// The guest keeps the timeout, and may be hostile.
constexpr Duration kTimeoutGrace = 30s;
// For a wake, and for a server that is restarting.
constexpr Duration kStartPatience = 3min;
constexpr Duration kKillPatience = 10s;
constexpr Duration kRetryPause = 200ms;
constexpr std::size_t kInputPiece = 256 * kKiB;
constexpr std::size_t kMostDenialsShown = 10;

struct CommandArguments {
  std::string sandbox_id;
  std::string command;
  std::optional<std::string> cwd;
  std::map<std::string, std::string> env;
  std::int64_t timeout_seconds = 50;  // Many clients give up on a call after 60.
};
BOOST_DESCRIBE_STRUCT(CommandArguments, (), (sandbox_id, command, cwd, env, timeout_seconds))

std::string_view explain_cause(std::string_view cause) {
  if (cause == "out_of_memory") return "The sandbox ran out of memory (create_sandbox takes memory_mib).";
  if (cause == "disk_full") return "The sandbox's disk is full.";
  if (cause == "process_limit") return "The command reached its limit on processes and threads.";
  return cause;
}

class Execution {
 public:
  Execution(NativeClient& api, std::string sandbox, CommandArguments given, std::string input)
      : api_(api), sandbox_(std::move(sandbox)), given_(std::move(given)), input_(std::move(input)) {}

  Task<ToolResult> run() {
    const auto executor = co_await boost::asio::this_coro::executor;
    // Apart from this task, so that a cancelled call still learns which process to kill.
    sys::TaskGroup follower(executor.context());
    follower.spawn(follow());
    co_await sys::finally(sys::race(wait_for_end(), feed_input()), kill_and_stop(follower));
    if (!has_started_) throw Error(ErrorKind::failed_precondition, "{}", failure_);

    ToolResult result{.text = describe_end(), .is_error = field_of(exit_, "exit_code") != json::value(0)};
    result.text += co_await describe_output("stdout", stdout_);
    result.text += co_await describe_output("stderr", stderr_);
    if (exit_.is_null()) co_return result;
    result.text +=
        co_await describe_egress("deny", "Blocked by the network policy, which only the user can change");
    // Many programs show only the status of a 502, and not the cause in its body.
    if (result.is_error) result.text += co_await describe_egress("error", "Allowed, but not reached");
    co_return result;
  }

 private:
  Task<> follow() {
    json::object body;
    body["command"] = json::array{"/bin/sh", "-c", kInBashIfAny, given_.command};
    body["cwd"] = sys::to_json(given_.cwd);
    body["env"] = sys::to_json(given_.env);
    body["timeout"] = fmt::format("{}s", given_.timeout_seconds);
    body["open_stdin"] = !input_.empty();
    const http::ClientRequest start = api_.request("POST", sandbox_ + "/commands", body);
    const NativeClient::EventHandler handle = [this](const http::SseParser::Event& event) {
      on_event(event);
    };
    try {
      // With no stream, the command waits to be attached to, which the same request does.
      for (bool streamed = false; !streamed;) {
        streamed = co_await api_.follow(start, handle);
        if (!streamed) co_await sys::sleep_until(after(kRetryPause));
      }
    } catch (const Error& error) {
      failure_ = error.what();
    }
    has_ended_ = true;
    changed_.notify();
  }

  void on_event(const http::SseParser::Event& event) {
    const json::value data = sys::parse_json(event.data);
    if (event.name == "stdout" || event.name == "stderr") {
      Capture& stream = event.name == "stdout" ? stdout_ : stderr_;
      stream.add(sys::decode_base64(text_of(data, "data_base64")).value_or(""));
    } else if (event.name == "command") {
      process_ = sandbox_ + "/processes/" + text_of(data.at("command"), "process_id");
      began_ = sys::parse_rfc3339(text_of(data.at("command"), "created_at")).value_or(Time());
    } else if (event.name == "process_started" && !has_started_) {
      has_started_ = true;
      deadline_ = after(given_.timeout_seconds * 1s + kTimeoutGrace);
      changed_.notify();
    } else if (event.name == "process_exited") {
      exit_ = data;
    } else if (event.name == "error") {
      throw error_in(data);
    }
  }

  Task<> wait_for_end() {
    while (!has_ended_ && Clock::now() < deadline_) co_await changed_.wait(deadline_);
    if (!has_ended_) failure_ = "the sandbox has stopped answering";
  }

  Task<> feed_input() {
    while (!has_started_) co_await changed_.wait(kUntilCancelled);
    for (std::size_t offset = 0; offset < input_.size();) {
      const bool is_last = offset + kInputPiece >= input_.size();
      http::ClientRequest request = api_.request(
          "POST", fmt::format("{}:input?wake=false&offset={}&close={}", process_, offset, is_last));
      request.headers.add("content-type", "application/octet-stream");
      request.body = input_.substr(offset, kInputPiece);
      try {
        co_await api_.send(std::move(request));
        offset += kInputPiece;
        continue;
      } catch (const Error& error) {
        // Otherwise the command has closed its stdin, or ended. The offset makes another try safe.
        if (error.kind() != ErrorKind::unavailable && error.kind() != ErrorKind::rate_limited) break;
      }
      co_await sys::sleep_until(after(kRetryPause));
    }
    co_await sys::sleep_until(kUntilCancelled);
  }

  Task<> kill_and_stop(sys::TaskGroup& follower) {
    if (exit_.is_null()) co_await sys::race(kill(), sys::sleep_until(after(kKillPatience)));
    co_await follower.stop();
  }

  Task<> kill() {
    while (!has_started_ && !has_ended_) co_await changed_.wait(kUntilCancelled);
    if (!has_started_) co_return;
    try {
      co_await api_.send(api_.request("POST", process_ + ":kill?wake=false"));
    } catch (const Error&) {
      may_be_running_ = true;
    }
  }

  std::string describe_end() const {
    if (exit_.is_null()) {
      return fmt::format("The command was cut off: {}.{}\n", as_text(failure_),
                         may_be_running_ ? " It may still be running, until its timeout." : "");
    }
    std::string text = fmt::format("Exit code {}\n", json::serialize(exit_.at("exit_code")));
    if (text_of(exit_, "status") == "timed_out") {
      text = fmt::format("Timed out after {} s, and was killed with its children (see timeout_seconds).\n",
                         given_.timeout_seconds);
    }
    if (const std::string cause = text_of(exit_, "cause"); !cause.empty())
      text += fmt::format("{}\n", explain_cause(cause));
    if (field_of(exit_, "output_truncated") == json::value(true))
      text += "Some output was lost on the way.\n";
    if (exit_.as_object().contains("output_open"))
      text += "A background process goes on. Its further output is dropped, as it is not sent to a file.\n";
    return text;
  }

  // What does not fit is left in the sandbox, since running a command again is not always harmless.
  Task<std::string> describe_output(const char* name, const Capture& stream) {
    if (stream.size() == 0) co_return "";
    std::string remedy = "To get it all, send the output to a file.";
    if (!stream.is_shown_whole() && !exit_.is_null()) {
      const std::string file = fmt::format("/tmp/paddock-{}-{}", name, sys::random_hex(4));
      try {
        co_await upload(api_, sandbox_, file, stream.kept(), false);
        remedy = stream.kept().size() == stream.size()
                     ? fmt::format("All of it is in {}, for read_file or grep.", file)
                     : fmt::format("The first {} bytes are in {}. {}", stream.kept().size(), file, remedy);
      } catch (const Error& error) {
        remedy = fmt::format("It could not be saved: {}. {}", sys::quote(error.what()), remedy);
      }
    }
    const std::string text = stream.show(remedy);
    co_return fmt::format("--- {} ---\n{}{}", name, text, text.ends_with('\n') ? "" : "\n");
  }

  Task<std::string> describe_egress(const char* verdict, const char* heading) {
    json::value page;
    try {
      // An entry's number is at least the microsecond at which it was stored.
      page = co_await api_.get(fmt::format("{}/egress-log?verdict={}&limit=200&after={}", sandbox_, verdict,
                                           began_.time_since_epoch().count()));
    } catch (const Error& error) {
      co_return fmt::format("[The network's log could not be read: {}]\n", sys::quote(error.what()));
    }
    std::set<std::string> lines;
    for (const json::value& entry : page.at("data").as_array()) {
      if (lines.size() < kMostDenialsShown)
        lines.insert(fmt::format("{:.255}: {:.300}\n", text_of(entry, "host"), text_of(entry, "message")));
    }
    co_return lines.empty() ? "" : as_text(fmt::format("--- {} ---\n{}", heading, fmt::join(lines, "")));
  }

  NativeClient& api_;
  std::string sandbox_;  // Its path in the API, as is `process_`.
  CommandArguments given_;
  std::string input_;
  std::string process_;
  Time began_;  // By the server's clock.
  Deadline deadline_ = after(kStartPatience);
  bool has_started_ = false;
  bool has_ended_ = false;
  bool may_be_running_ = false;
  sys::Event changed_;
  json::value exit_;
  std::string failure_ = "its stream ended early";
  Capture stdout_;
  Capture stderr_;
};

}  // namespace

Task<ToolResult> run_command(Workspace& workspace, const json::value& arguments) {
  auto given = sys::from_json<CommandArguments>(arguments);
  require_range("timeout_seconds", given.timeout_seconds, 1, kLongestTimeoutSeconds);
  std::string input;  // A member cannot have the name of the macro `stdin`.
  if (const json::value& text = field_of(arguments, "stdin"); !text.is_null())
    sys::read_json(text, input, "stdin");
  std::string sandbox = co_await workspace.reach(given.sandbox_id);
  Execution execution(workspace.api(), std::move(sandbox), std::move(given), std::move(input));
  co_return co_await execution.run();
}

}  // namespace paddock::api::mcp
