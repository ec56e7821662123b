#include "api/native/session_routes.h"

#include "api/native/attach_token.h"
#include "api/native/errors.h"
#include "api/native/guest_routes.h"
#include "api/native/views.h"

namespace paddock::api::native {
namespace {

using model::SessionKind;

struct WatchBody {
  std::optional<std::string> path;
  bool recursive = false;
  std::optional<std::string> user;
};
BOOST_DESCRIBE_STRUCT(WatchBody, (), (path, recursive, user))

struct PortBody {
  std::optional<std::int64_t> port;
  std::optional<model::PortProtocol> protocol;
};
BOOST_DESCRIBE_STRUCT(PortBody, (), (port, protocol))

const char* state_of(const model::Session& session) {
  if (session.is_revoked) return "revoked";
  return session.pending || session.target.port || session.target.watch ? "pending" : "open";
}

json::object attach_view(const control::IssuedSession& issued) {
  const model::SessionTarget& target = issued.session.target;
  const std::string root = "/v1/sessions/" + issued.session.id;
  const bool is_proxied = target.port && target.protocol != model::PortProtocol::tcp;
  const bool has_events = target.kind == SessionKind::process || target.kind == SessionKind::file_watch;
  json::array transports{"first_frame", "sec_websocket_protocol", "authorization_header"};
  if (is_proxied) transports.erase(transports.begin());
  return {{"url", root + (is_proxied ? "/proxy" : "/attach")},
          {"events_url", has_events ? json::value(root + "/events") : json::value()},
          {"token", issued.token},
          {"expires_at", time_view(issued.session.token_expires_at)},
          {"token_transport", transports}};
}

json::object session_view(const model::Session& session) {
  const model::SessionTarget& target = session.target;
  json::array scopes;
  scopes.emplace_back(fmt::format("{}:connect", sys::name_of(target.kind)));
  return {{"id", session.id},
          {"sandbox_id", session.sandbox_id},
          {"kind", sys::name_of(target.kind)},
          {"state", state_of(session)},
          {"reconnect_count", 0},
          {"last_reconnect_reason", nullptr},
          {"scopes", scopes},
          {"target_port", sys::to_json(target.port)},
          {"target_protocol", sys::to_json(target.protocol)},
          {"target_path", target.watch ? json::value(target.watch->path) : json::value()},
          {"attach", nullptr},
          {"created_at", time_view(session.created_at)},
          {"updated_at", time_view(session.updated_at)},
          {"expires_at", time_view(session.expires_at)}};
}

Task<http::Response> answer_with_session(const Call& call, model::SessionTarget target,
                                         std::optional<model::Command> command) {
  const control::IssuedSession issued = co_await issue_session(call, std::move(target), std::move(command));
  json::object body = session_view(issued.session);
  body["attach"] = attach_view(issued);
  co_return json_response(201, body);
}

Task<http::Response> create_session_for_port(const Call& call, SessionKind kind) {
  const auto body = sys::from_json<PortBody>(co_await call.json_body());
  const bool wants_cdp = kind == SessionKind::protocol;
  model::SessionTarget target{.kind = kind, .port = parse_port(body.port), .protocol = body.protocol};
  if (!target.protocol) target.protocol = wants_cdp ? model::PortProtocol::cdp : model::PortProtocol::http;
  if ((target.protocol == model::PortProtocol::cdp) != wants_cdp)
    sys::throw_wrong_shape("protocol", wants_cdp ? R"("cdp")" : R"("http" or "tcp")");
  co_return co_await answer_with_session(call, std::move(target), std::nullopt);
}

}  // namespace

std::uint16_t parse_port(std::optional<std::int64_t> number) {
  if (!number || *number < 1 || *number > UINT16_MAX)
    throw Error(ErrorKind::invalid, "`port` must be from 1 to 65535").with("field", "port");
  return static_cast<std::uint16_t>(*number);
}

Task<control::IssuedSession> issue_session(const Call& call, model::SessionTarget target,
                                           std::optional<model::Command> command) {
  const std::string sandbox_id = call.sandbox_id();
  const model::IdempotencyKey key = call.idempotency_key(sys::encode(target) + sys::encode(command));
  target.key_id = call.caller.key_id;
  co_return co_await call.services.sessions.create(key, sandbox_id, std::move(target), std::move(command));
}

json::object command_view(const control::IssuedSession& issued) {
  const model::Session& session = issued.session;
  return {{"session_id", session.id},
          {"process_id", session.id},
          {"sandbox_id", session.sandbox_id},
          {"state", state_of(session)},
          {"attach", attach_view(issued)},
          {"created_at", time_view(session.created_at)},
          {"updated_at", time_view(session.updated_at)},
          {"expires_at", time_view(session.expires_at)}};
}

Task<http::Response> create_process_session(const Call& call) {
  model::Command command = parse_command(co_await call.json_body());
  model::SessionTarget target{.kind = SessionKind::process};
  co_return co_await answer_with_session(call, std::move(target), std::move(command));
}

Task<http::Response> create_terminal_session(const Call& call) {
  json::value body = co_await call.json_body();
  if (!body.is_object()) sys::throw_wrong_shape("", "an object");
  json::object& fields = body.get_object();
  if (fields["command"].is_null()) fields["command"].emplace_array().emplace_back("/bin/sh");
  const model::TerminalSize size = parse_terminal_size(fields["size"], "size");
  model::Command command = parse_command(body);
  command.terminal = size;
  model::SessionTarget target{.kind = SessionKind::terminal};
  co_return co_await answer_with_session(call, std::move(target), std::move(command));
}

Task<http::Response> create_file_watch_session(const Call& call) {
  const auto body = sys::from_json<WatchBody>(co_await call.json_body());
  model::SessionTarget target{
      .kind = SessionKind::file_watch,
      .watch = model::WatchRequest{checked_path(body.path, "path"), body.recursive, body.user}};
  co_return co_await answer_with_session(call, std::move(target), std::nullopt);
}

Task<http::Response> create_port_session(const Call& call) {
  return create_session_for_port(call, SessionKind::port);
}

Task<http::Response> create_protocol_session(const Call& call) {
  return create_session_for_port(call, SessionKind::protocol);
}

Task<http::Response> list_sessions(const Call& call) {
  const std::string sandbox_id = call.sandbox_id();
  std::optional<SessionKind> kind;
  if (const auto name = call.query("kind");
      name && !boost::describe::enum_from_string(name->c_str(), kind.emplace()))
    throw Error(ErrorKind::invalid, "`kind` must be {}", sys::names_of<SessionKind>());
  const Paging paging(call, fmt::format("sessions of {} {}", sandbox_id, sys::encode(kind)));
  auto position = sys::decode<store::Position>(paging.position().value_or("{}"));
  const control::Page<model::Session> page = co_await call.services.sessions.list(
      call.tenant, sandbox_id, kind, std::move(position), paging.limit());
  json::array data;
  for (const model::Session& session : page.records) data.push_back(session_view(session));
  co_return json_response(200, paging.page(std::move(data), position_after(page)));
}

Task<http::Response> get_session(const Call& call) {
  const std::string sandbox_id = call.sandbox_id();
  const std::string id = session_id_of(call);
  co_return json_response(200,
                          session_view(co_await call.services.sessions.get(call.tenant, sandbox_id, id)));
}

Task<http::Response> revoke_session(const Call& call) {
  const std::string sandbox_id = call.sandbox_id();
  const std::string id = session_id_of(call);
  co_return json_response(200,
                          session_view(co_await call.services.sessions.revoke(call.tenant, sandbox_id, id)));
}

}  // namespace paddock::api::native
