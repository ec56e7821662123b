#include "cli/remote_terminal.h"

#include <csignal>

#include "cli/lifecycle.h"
#include "cli/remote_process.h"
#include "sys/crypto.h"

namespace paddock::cli {
namespace {

constexpr Duration kHangUpPatience = 2s;
// Well within kSilencePatience. The server's own pings are not messages.
constexpr Duration kHeartbeatInterval = 20s;
constexpr std::size_t kMaxUnsentKeys = 256 * kKiB;

json::object size_fields() {
  const model::TerminalSize size = local_terminal_size();
  return {{"cols", size.cols}, {"rows", size.rows}};
}

Task<> send_heartbeats(http::WebSocket& socket) {
  for (;;) {
    co_await sys::sleep_until(after(kHeartbeatInterval));
    co_await socket.send(R"({"type":"heartbeat"})");
  }
}

// A failure to send is left for the receiver to explain: the command's exit may be on its way.
Task<> never_ending(Task<> sender) {
  try {
    co_await std::move(sender);
  } catch (const Error& error) {
    if (!is_transient(error)) throw;
  }
  co_await sys::sleep_until(kUntilCancelled);
}

}  // namespace

RemoteTerminal::RemoteTerminal(Context& context, ApiClient& api, const std::string& sandbox_id,
                               const CommandOptions& options)
    : context_(context), api_(api), sandbox_path_(sandbox_path(sandbox_id)), terminal_changes_(context.loop) {
  json::object body = command_body(options);
  body["size"] = size_fields();
  start_ = api.request("POST", sandbox_path_ + "/terminal-sessions", body);
}

Task<int> RemoteTerminal::run() {
  std::optional<int> signal;
  std::exception_ptr error;
  try {
    signal = co_await until_signal(context_, sys::race(follow(), read_keys()));
  } catch (const Error& failure) {
    if (const auto code = report_failed_start(failure)) co_return *code;
    error = std::current_exception();
  }
  detach();
  if (exit_) co_return report_exit(*exit_);
  co_await sys::race(hang_up(), sys::sleep_until(after(kHangUpPatience)));
  if (error) std::rethrow_exception(error);
  co_return 128 + signal.value_or(SIGHUP);
}

Task<> RemoteTerminal::follow() {
  for (bool asleep = false; !exit_;) {
    try {
      if (asleep) co_await wait_for_wake(api_, sandbox_path_, last_heard_);
      asleep = false;
      co_await follow_once();
    } catch (const Error& error) {
      const bool was_attached = raw_.has_value();
      detach();
      if (!session_id_.empty() && is_asleep(error.detail("state"))) {
        if (!std::exchange(asleep, true)) tell("the sandbox has been suspended; waiting for it to wake");
        continue;
      }
      if (!is_transient(error) || session_id_.empty() || Clock::now() > last_heard_ + kReconnectPatience)
        throw;
      if (was_attached) tell("the connection is lost; trying again");
    }
    if (!exit_) co_await sys::sleep_until(after(kReconnectInterval));
  }
}

Task<> RemoteTerminal::follow_once() {
  require_repeatable(began_);
  const json::value session = co_await api_.send(start_);
  session_id_ = text_at(session, "id");
  http::ClientRequest request{.method = "GET", .target = text_at(session.at("attach"), "url")};
  request.headers.add("authorization", "Bearer " + text_at(session.at("attach"), "token"));
  request.headers.add("last-event-id", std::to_string(last_seq_));
  http::ask_for_websocket(request.headers);
  const std::unique_ptr<http::Client> connection = api_.take_connection();
  co_await expect(*connection, std::move(request), 101);
  http::WebSocket socket(connection->take_over(), http::WebSocket::Side::client);
  Task<> senders = sys::race(send_keys(socket), sys::race(send_sizes(socket), send_heartbeats(socket)));
  co_await sys::race(receive_frames(socket), never_ending(std::move(senders)));
}

Task<> RemoteTerminal::receive_frames(http::WebSocket& socket) {
  std::optional<Error> failure;  // It is the last word only if the socket closes next.
  while (!exit_) {
    const std::optional<http::WebSocket::Message> message = co_await socket.receive(after(kSilencePatience));
    if (!message) throw failure.value_or(Error(ErrorKind::unavailable, "the server closed the connection"));
    if (raw_) last_heard_ = Clock::now();
    const json::value frame = sys::parse_json(message->data);
    const std::string type = text_at(frame, "type");
    if (type == "closed" && text_at(frame, "reason") == "revoked")
      throw Error(ErrorKind::forbidden, "the session, or its key, has been revoked");
    if (type != "closed") failure.reset();
    if (type == "stdout" || type == "stderr") {
      co_await context_.write(STDOUT_FILENO, sys::decode_base64(frame.at("data_base64").as_string()).value());
      last_seq_ = sys::from_json<std::uint64_t>(frame.at("seq"));
    } else if (type == "process_started" && !raw_) {
      raw_.emplace();
      last_heard_ = Clock::now();
      changed_.notify();
    } else if (type == "resync_required") {
      co_await context_.write(STDERR_FILENO, "\r\npaddock: some output is missing here\r\n");
    } else if (type == "process_exited") {
      exit_ = frame;
    } else if (type == "error") {
      failure = error_from(frame);
    }
  }
}

Task<> RemoteTerminal::wait_until_attached() {
  while (!raw_) co_await changed_.wait(kUntilCancelled);
}

void RemoteTerminal::detach() {
  if (raw_ && !exit_) reset_screen();
  raw_.reset();
}

// Keys in flight when a connection breaks are not sent again: twice would be worse than never.
Task<> RemoteTerminal::send_keys(http::WebSocket& socket) {
  co_await wait_until_attached();
  for (;;) {
    while (unsent_keys_.empty()) co_await changed_.wait(kUntilCancelled);
    std::string frame = R"({"type":"input","data_base64":")";
    sys::append_base64(frame, std::exchange(unsent_keys_, ""));
    frame += "\"}";
    changed_.notify();
    co_await socket.send(frame);
  }
}

Task<> RemoteTerminal::send_sizes(http::WebSocket& socket) {
  co_await wait_until_attached();
  for (;;) {
    json::object fields = size_fields();
    fields["type"] = "resize";
    const std::string frame = json::serialize(fields);
    co_await socket.send(frame);
    co_await terminal_changes_.next();
    raw_->renew();
  }
}

// Returns if the user leaves.
Task<> RemoteTerminal::read_keys() {
  const bool is_typed = ::isatty(STDIN_FILENO) == 1;
  for (;; changed_.notify()) {
    co_await wait_until_attached();
    while (unsent_keys_.size() >= kMaxUnsentKeys) co_await changed_.wait(kUntilCancelled);
    const std::string keys = co_await context_.read(STDIN_FILENO);
    if (keys.empty()) break;
    if (is_typed) {
      if (!std::ranges::all_of(keys, std::bind_front(&RemoteTerminal::take_key, this))) co_return;
    } else {
      unsent_keys_ += keys;
      is_at_line_start_ = keys.ends_with('\n');
    }
  }
  // Ctrl-D is a terminal's only end of input. In the middle of a line, the first one just ends that.
  unsent_keys_.append(is_at_line_start_ ? 1 : 2, '\x04');
  changed_.notify();
  co_await sys::sleep_until(kUntilCancelled);
}

// False after "~." at the start of a line, which is the way out of a guest that does not answer, as in ssh.
bool RemoteTerminal::take_key(char key) {
  const bool follows_tilde = std::exchange(holds_tilde_, is_at_line_start_ && key == '~');
  is_at_line_start_ = key == '\r' || key == '\n';
  if (follows_tilde && key == '.') return false;
  if (follows_tilde && key != '~') unsent_keys_ += '~';
  if (!holds_tilde_) unsent_keys_ += key;
  return true;
}

// As when a terminal's window is closed, so tmux and nohup outlive it.
Task<> RemoteTerminal::hang_up() {
  if (session_id_.empty()) co_return;
  const json::object body{{"signal", SIGHUP}};
  const std::string path = fmt::format("{}/processes/{}", sandbox_path_, session_id_);
  try {
    co_await api_.send(api_.request("POST", path + ":signal?wake=false", body));
    for (const Deadline deadline = after(kHangUpPatience / 4); Clock::now() < deadline;) {
      const json::value process = co_await api_.get(path + "?wake=false");
      if (text_at(process, "state") == "exited") co_return;
      co_await sys::sleep_until(after(20ms));
    }
    // Now and then bash sleeps through one that comes as it shows its prompt.
    co_await api_.send(api_.request("POST", path + ":signal?wake=false", body));
  } catch (const Error&) {
    co_return;  // It has gone, or cannot be reached.
  }
}

}  // namespace paddock::cli
