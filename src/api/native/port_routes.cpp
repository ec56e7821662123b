#include "api/ingress/ingress.h"
#include "api/native/errors.h"
#include "api/native/guest_routes.h"
#include "api/native/idle_policy.h"
#include "api/native/session_routes.h"
#include "api/native/views.h"
#include "sys/text.h"

namespace paddock::api::native {
namespace {

using model::Visibility;

struct ExposureBody {
  std::string protocol = "tcp";
  std::string visibility = "private";
};
BOOST_DESCRIBE_STRUCT(ExposureBody, (), (protocol, visibility))

struct LinkBody {
  std::string expires_in = "1h";
};
BOOST_DESCRIBE_STRUCT(LinkBody, (), (expires_in))

control::PortAddress address_of(const Call& call) {
  return {call.sandbox_id(),
          parse_port(sys::parse_number<std::int64_t>(call.parameters.find("port")->second))};
}

json::object exposure_view(const Call& call, const model::Exposure& exposure) {
  return {{"port", exposure.port},
          {"protocol", "tcp"},
          {"visibility", exposure.visibility == Visibility::to_anyone ? "public" : "private"},
          {"desired_state", exposure.visibility == Visibility::to_nobody ? "closed" : "open"},
          {"apply_state", "applied"},  // Each request is judged by the record.
          {"url", call.services.ports.url_of({exposure.sandbox_id, exposure.port})},
          {"created_at", time_view(exposure.created_at)},
          {"updated_at", time_view(exposure.updated_at)},
          {"last_error", nullptr},
          {"last_bridge_status", nullptr},
          {"last_applied_bridge_generation", nullptr},
          {"last_observed_at", nullptr}};
}

Task<http::Response> expose_port(const Call& call, bool is_open) {
  const control::PortAddress address = address_of(call);
  const auto body = sys::from_json<ExposureBody>(co_await optional_json_body(call));
  if (body.protocol != "tcp") sys::throw_wrong_shape("protocol", R"("tcp")");
  if (body.visibility != "private" && body.visibility != "public")
    sys::throw_wrong_shape("visibility", R"("private" or "public")");
  Visibility visibility = body.visibility == "public" ? Visibility::to_anyone : Visibility::by_link;
  if (!is_open) visibility = Visibility::to_nobody;
  const model::IdempotencyKey key = call.idempotency_key(sys::name_of(visibility));
  const model::Exposure exposure = co_await call.services.ports.expose(key, address, visibility);
  co_return json_response(200, json::object{{"exposure", exposure_view(call, exposure)}});
}

Task<> carry_raw(http::Request& request, sys::Duplex& port) {
  http::Upgraded client = request.take_over();
  try {
    co_await sys::splice(client.peer, std::move(client.early), port);
  } catch (const Error& error) {
    throw Error(ErrorKind::unavailable, "{}", error.what());
  }
}

}  // namespace

Task<http::Response> list_ports(const Call& call) {
  const std::string sandbox_id = call.sandbox_id();
  const std::vector<model::Exposure> exposures = co_await call.services.ports.list(call.tenant, sandbox_id);
  json::object body;
  json::array& views = body["exposures"].emplace_array();
  for (const model::Exposure& exposure : exposures) views.push_back(exposure_view(call, exposure));
  co_return json_response(200, body);
}

Task<http::Response> open_port(const Call& call) { return expose_port(call, true); }

Task<http::Response> close_port(const Call& call) { return expose_port(call, false); }

Task<http::Response> share_port(const Call& call) {
  const control::PortAddress address = address_of(call);
  const auto body = sys::from_json<LinkBody>(co_await optional_json_body(call));
  const auto life = std::min<std::chrono::milliseconds>(
      parse_duration_field(body.expires_in, "expires_in") * 1ms, std::chrono::years(1));
  const control::PortLink link =
      co_await call.services.ports.make_link(call.tenant, call.caller.key_id, address, life);
  const std::string url = call.services.ports.url_of(address);
  co_return json_response(
      201, json::object{{"url", fmt::format("{}?{}={}", url, ingress::kTokenParameter, link.token)},
                        {"base_url", url},
                        {"token", link.token},
                        {"expires_at", time_view(link.expires_at)}});
}

Task<http::Response> connect_to_port(const Call& call) {
  const control::PortAddress address = address_of(call);
  call.services.roster.find(call.tenant, address.sandbox_id);
  if (!call.request.asks_for_upgrade() || !call.request.headers.lists("upgrade", "tcp"))
    throw Error(ErrorKind::invalid, "this route needs `Connection: Upgrade` and `Upgrade: tcp`");
  const std::shared_ptr<sys::Duplex> port =
      co_await call.services.guests.connect(call.tenant, address.sandbox_id, address.port);
  http::Response response = http::switch_protocols("tcp");
  response.stream = [&request = call.request, port](const http::BodyWriter&) {
    return carry_raw(request, *port);
  };
  co_return response;
}

}  // namespace paddock::api::native
