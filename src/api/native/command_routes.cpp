#include <csignal>

#include "api/native/attach_token.h"
#include "api/native/errors.h"
#include "api/native/event_stream.h"
#include "api/native/guest_routes.h"
#include "api/native/idle_policy.h"
#include "api/native/session_routes.h"
#include "api/native/views.h"
#include "api/paging.h"
#include "http/sse.h"
#include "sys/text.h"

namespace paddock::api::native {
namespace {

struct CommandBody {
  std::optional<std::vector<std::string>> command;
  std::optional<std::string> cwd;
  std::optional<std::string> user;
  model::Environment env;
  std::optional<std::string> timeout;
  json::value pty;
  bool open_stdin = false;
  bool wait_for_pipes = false;
};
BOOST_DESCRIBE_STRUCT(CommandBody, (), (command, cwd, user, env, timeout, pty, open_stdin, wait_for_pipes))

struct SizeBody {
  std::int64_t cols = 80;
  std::int64_t rows = 24;
};
BOOST_DESCRIBE_STRUCT(SizeBody, (), (cols, rows))

struct SignalBody {
  std::optional<std::int64_t> signal;
};
BOOST_DESCRIBE_STRUCT(SignalBody, (), (signal))

std::string process_id(const Call& call) {
  const std::string& id = call.parameters.find("process_id")->second;
  if (id.size() > 128) throw Error(ErrorKind::invalid, "a process id has at most 128 bytes");
  // Only ASCII is ever issued, and other bytes might not even be text.
  if (!sys::is_word(id, "_-")) throw Error(ErrorKind::not_found, "there is no process {}", sys::quote(id));
  return id;
}

Task<std::shared_ptr<model::Guest>> processes_of(const Call& call) {
  const std::string sandbox_id = call.sandbox_id();
  const control::Use use =
      call.query_flag("wake").value_or(true) ? control::Use::access : control::Use::follow_up;
  co_return co_await call.services.guests.reach(call.tenant, sandbox_id, use);
}

Task<http::Response> send_signal(const Call& call, int signal, model::SignalTarget target) {
  model::SignalRequest request{.process_id = process_id(call), .signal = signal, .target = target};
  const auto processes = co_await processes_of(call);
  co_await processes->signal(std::move(request));
  co_return ok_response();
}

}  // namespace

model::TerminalSize parse_terminal_size(const json::value& source, const char* field) {
  SizeBody size;
  if (!source.is_null()) sys::read_json(source, size, field);
  if (std::min(size.cols, size.rows) < 1 || std::max(size.cols, size.rows) > UINT16_MAX)
    throw Error(ErrorKind::invalid, "`cols` and `rows` must be from 1 to 65535").with("field", field);
  return {static_cast<std::uint16_t>(size.cols), static_cast<std::uint16_t>(size.rows)};
}

model::Command parse_command(const json::value& source) {
  auto body = sys::from_json<CommandBody>(source);
  if (!body.command) sys::throw_wrong_shape("command", "an array of strings");
  model::Command command{.argv = std::move(*body.command),
                         .cwd = std::move(body.cwd),
                         .user = std::move(body.user),
                         .env = std::move(body.env),
                         .open_stdin = body.open_stdin,
                         .wait_for_pipes = body.wait_for_pipes};
  if (const auto* in = source.as_object().if_contains("stdin"); in != nullptr && !in->is_null())
    sys::read_json(*in, command.has_socket_stdin, "stdin");
  if (!body.pty.is_null()) command.terminal = parse_terminal_size(body.pty, "pty");
  if (body.timeout) command.timeout_ms = parse_duration_field(*body.timeout, "timeout");
  return command;
}

Task<http::Response> create_command(const Call& call) {
  call.sandbox_id();
  model::Command command = parse_command(co_await call.json_body());
  const bool wants_stream = call.request.headers.lists("accept", http::kEventStreamType);
  if (wants_stream) last_event_id(call.request);
  if (wants_stream && command.terminal)
    throw Error(ErrorKind::invalid, "a `pty` is started over WebSocket").with("field", "pty");

  model::SessionTarget target{.kind = model::SessionKind::process};
  const control::IssuedSession issued = co_await issue_session(call, std::move(target), std::move(command));
  if (wants_stream) {
    try {
      http::Response response = co_await open_event_stream(call, issued.session);
      response.status = 201;
      const json::object announcement{{"type", "command"}, {"command", command_view(issued)}};
      response.body.insert(0, http::sse_event("command", json::serialize(announcement)));
      co_return response;
    } catch (const Error& error) {
      // The command exists, so the client gets its handle, to attach with when it can.
      if (error.kind() != ErrorKind::busy && error.kind() != ErrorKind::not_ready) throw;
    }
  }
  co_return json_response(201, command_view(issued));
}

Task<http::Response> stream_session_events(const Call& call) {
  const PresentedToken presented(call.request);
  last_event_id(call.request);
  const model::Session session = co_await authorize_session(call, presented.token);
  if (session.target.kind != model::SessionKind::process && !session.target.watch)
    throw Error(ErrorKind::invalid, "only process and file watch sessions have events");
  if (session.pending && session.target.has_terminal)
    throw Error(ErrorKind::invalid, "a `pty` is started over WebSocket");
  co_return co_await open_event_stream(call, session);
}

Task<http::Response> list_processes(const Call& call) {
  const Paging paging(call, "processes of " + call.sandbox_id());
  model::ProcessQuery query{.after_id = paging.position().value_or(""), .limit = paging.limit()};
  const auto processes = co_await processes_of(call);
  const model::ProcessPage page = co_await processes->list(std::move(query));
  json::array data;
  for (const model::ProcessInfo& process : page.processes) data.push_back(view(process));
  std::optional<std::string> next;
  if (page.more && !page.processes.empty()) next = page.processes.back().id;
  co_return json_response(200, paging.page(std::move(data), next));
}

Task<http::Response> get_process(const Call& call) {
  std::string id = process_id(call);
  const auto processes = co_await processes_of(call);
  const model::ProcessInfo process = co_await processes->get(std::move(id));
  co_return json_response(200, view(process));
}

Task<http::Response> kill_process(const Call& call) {
  return send_signal(call, SIGKILL, model::SignalTarget::tree);
}

Task<http::Response> signal_process(const Call& call) {
  const auto signal = sys::from_json<SignalBody>(co_await call.json_body()).signal;
  if (!signal) sys::throw_wrong_shape("signal", "a whole number");
  if (*signal < 1 || *signal > 64)
    throw Error(ErrorKind::invalid, "`signal` must be from 1 to 64").with("field", "signal");
  co_return co_await send_signal(call, static_cast<int>(*signal), model::SignalTarget::group);
}

Task<http::Response> resize_process(const Call& call) {
  model::ResizeRequest request{.process_id = process_id(call)};
  request.size = parse_terminal_size(co_await call.json_body(), "size");
  const auto processes = co_await processes_of(call);
  co_await processes->resize(std::move(request));
  co_return ok_response();
}

Task<http::Response> write_process_input(const Call& call) {
  model::InputRequest request{.process_id = process_id(call), .offset = std::nullopt, .close = false};
  if (const auto offset = call.query("offset")) {
    request.offset = sys::parse_number<std::uint64_t>(*offset);
    if (!request.offset) throw Error(ErrorKind::invalid, "`offset` must be a number of bytes");
  }
  request.close = call.query_flag("close").value_or(false);
  const auto processes = co_await processes_of(call);
  std::string data = co_await call.request.read_body(kMaxBody);
  co_await processes->write_input(std::move(request), std::move(data), after(30s));
  co_return ok_response();
}

}  // namespace paddock::api::native
