#include "api/native/attach_token.h"

#include "sys/text.h"

namespace paddock::api::native {

std::string session_id_of(const Call& call) {
  const std::string& id = call.parameters.find("session_id")->second;
  const auto* prefix = std::ranges::find_if(model::kSessionPrefixes,
                                            [&](std::string_view one) { return id.starts_with(one); });
  return call.id("session_id",
                 prefix == model::kSessionPrefixes.end() ? model::kSessionPrefixes[0] : *prefix);
}

bool is_attach_token(std::string_view text) {
  return text.starts_with("dpt_") && text.size() == 68 && sys::is_lower_hex(text.substr(4));
}

PresentedToken::PresentedToken(http::Request& request) {
  for (const char* name : {"token", "access_token", "data_plane_token"}) {
    const auto found = request.query.find(name);
    // Behind the proxy, the guest's server may have a parameter of that name.
    const bool is_proxied = std::ranges::count(request.path, "proxy") > 0;
    if (found != request.query.end() && (!is_proxied || found->second.starts_with("dpt_")))
      throw Error(ErrorKind::invalid, "a token does not belong in a URL");
  }
  constexpr std::string_view kProtocols = "sec-websocket-protocol";
  const std::string offered(request.headers.find(kProtocols).value_or(""));
  std::vector<std::string_view> others;
  for (const std::string_view item : sys::split(offered, ',')) {
    if (sys::trim(item).starts_with("dpt_")) {
      token = sys::trim(item);
    } else if (!sys::trim(item).empty()) {
      others.push_back(sys::trim(item));
    }
  }
  was_subprotocol = token.has_value();
  request.headers.remove(kProtocols);
  if (!others.empty()) request.headers.add(std::string(kProtocols), fmt::to_string(fmt::join(others, ", ")));

  const std::string_view header = request.headers.find("authorization").value_or("");
  if (sys::equal_in_any_case(header.substr(0, 7), "bearer ") &&
      (!token || header.find("dpt_") != std::string_view::npos)) {
    if (!token) token = sys::trim(header.substr(7));
    request.headers.remove("authorization");
  }
  if (token && !is_attach_token(*token))
    throw Error(ErrorKind::invalid, "this route takes the session's attach token, not an API key");
}

Task<model::Session> authorize_session(const Call& call, const std::optional<std::string>& token) {
  const std::string session_id = session_id_of(call);
  if (!token)
    throw Error(ErrorKind::unauthorized, "send the attach token as `Authorization: Bearer dpt_...`");
  co_return co_await call.services.sessions.authorize(session_id, *token);
}

}  // namespace paddock::api::native
