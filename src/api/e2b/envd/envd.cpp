#include "api/e2b/envd/envd.h"

#include "sys/crypto.h"
#include "sys/text.h"

namespace paddock::api::e2b {
namespace {

constexpr std::size_t kMaxGuestPath = 4096;

// It wakes nothing, as the SDKs ask this whenever a stream breaks, also because of a pause.
Task<http::Response> get_envd_health(const Call& call) {
  using enum model::SandboxState;
  const std::shared_ptr<control::Presence> presence = call.services.roster.find_anywhere(call.sandbox_id());
  const model::SandboxState state = presence->shown_state();
  const bool is_asleep = state == pausing || state == paused || state == suspending || state == suspended;
  const bool is_waking = state == resuming || state == restoring || state == starting;
  if (state != running && !is_waking && !(is_asleep && presence->idle.wake_on_access))
    throw model::not_running(presence->id, state, std::nullopt);
  co_return no_content();
}

Task<http::Response> get_envs(const Call& call) {
  model::Sandbox sandbox = co_await call.services.sandboxes.get(call.tenant, call.sandbox_id());
  if (const auto& name = sandbox.request.id_variable)
    sandbox.request.env[*name] = model::compact_id(sandbox.id);
  co_return json_response(200, sys::to_json(sandbox.request.env));
}

}  // namespace

std::span<const Route> envd_routes() {
  static constexpr auto kOwn = std::to_array<Route>({
      {"GET", "/health", Credential::none, get_envd_health},
      envd_route("/envs", get_envs, "GET"),
  });
  static const std::vector<Route> all =
      join_routes({process_calls(), filesystem_calls(), transfer_routes(), kOwn});
  return all;
}

http::Response envd_error(const http::Request& request, const Error& error) {
  if (is_stream_call(request)) return stream_response(end_frame(error));
  if (request.path.size() == 2) return unary_error(error);
  if (error.detail("reason") != "user_not_found") return error_response(error);
  return error_response(Error(ErrorKind::unauthorized, "{}", error.what()));
}

std::optional<std::string> user_of(const Call& call) {
  constexpr std::string_view kBasic = "Basic ";
  std::string user = call.query("username").value_or("");
  const std::string_view header = call.request.headers.find("authorization").value_or("");
  // A signature covers only the query's.
  if (user.empty() && header.starts_with(kBasic) && !call.query("signature")) {
    const std::optional<std::string> login = sys::decode_base64(header.substr(kBasic.size()));
    if (!login) throw Error(ErrorKind::unauthorized, "the user in `Authorization` is not base64");
    user = login->substr(0, login->find(':'));
  }
  if (user.size() > 256 || user.find('\0') != std::string::npos || !sys::is_utf8(user))
    throw Error(ErrorKind::unauthorized, "{} is no user's name", sys::quote(user));
  return user.empty() ? std::nullopt : std::optional(user);
}

std::string guest_path(const std::string& path) {
  if (path.size() > kMaxGuestPath || path.find('\0') != std::string::npos || !sys::is_utf8(path))
    throw Error(ErrorKind::invalid, "a path must be at most {} bytes of UTF-8, with no NUL", kMaxGuestPath);
  if (path.empty()) return ".";
  return path.starts_with('/') || path == "~" || path.starts_with("~/") ? path : "~/" + path;
}

model::FileRequest file_request(const Call& call, model::FileVerb verb, const std::string& path) {
  return {.verb = verb,
          .path = guest_path(path),
          .user = user_of(call),
          .parents = true,
          .recursive = true,
          .privileged = true,
          .detailed = true};
}

Task<std::shared_ptr<model::Guest>> reach_guest(const Call& call) {
  return call.services.guests.reach(call.tenant, call.parameters.at("sandbox_id"), control::Use::access);
}

Task<std::shared_ptr<control::Visit>> visit_guest(const Call& call, control::Use use,
                                                  control::Visit::Kind kind) {
  return call.services.guests.visit(call.tenant, call.parameters.at("sandbox_id"), use, kind);
}

}  // namespace paddock::api::e2b
