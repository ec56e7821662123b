#include "api/native/errors.h"
#include "api/native/event_stream.h"
#include "api/native/guest_routes.h"
#include "http/sse.h"

namespace paddock::api::native {
namespace {

json::object stats_view(const std::string& sandbox_id, const control::SandboxStats& stats) {
  json::object object = sys::to_json(stats.guest).as_object();
  object["sandbox_id"] = sandbox_id;
  object["cpu_max"] = fmt::format("{} 100000", stats.size.cpus * 100'000);
  object["tcp_denied_connections"] = stats.denials;
  // The gateway is at the other end of its only interface, and no UDP goes further.
  object["net_gateway_reachable"] = true;
  object["bytes_forwarded"] = stats.guest.network_rx_bytes + stats.guest.network_tx_bytes;
  object["udp_active_mappings"] = 0;
  return object;
}

Task<> stream_stats(control::Guests& guests, std::string tenant, std::string sandbox_id,
                    const http::BodyWriter& write) {
  for (bool has_failed = false; !has_failed;) {
    co_await sys::sleep_until(after(1s));
    std::string text;
    try {
      const control::SandboxStats stats = co_await guests.stats(tenant, sandbox_id);
      text = http::sse_event("metrics", json::serialize(stats_view(sandbox_id, stats)));
    } catch (const Error& error) {
      json::object fields = error_frame(error);
      fields["code"] = code_of(error.kind());
      text = http::sse_event("error", json::serialize(fields));
      has_failed = true;
    }
    co_await write(text);
  }
}

}  // namespace

Task<http::Response> get_stats(const Call& call) {
  const std::string sandbox_id = call.sandbox_id();
  const control::SandboxStats stats = co_await call.services.guests.stats(call.tenant, sandbox_id);
  co_return json_response(200, stats_view(sandbox_id, stats));
}

Task<http::Response> stream_metrics(const Call& call) {
  const http::Response first = co_await get_stats(call);
  http::Response response = event_stream_response();
  response.body = http::sse_event("metrics", first.body);
  response.stream = [&guests = call.services.guests, tenant = call.tenant, id = call.sandbox_id()](
                        const http::BodyWriter& write) { return stream_stats(guests, tenant, id, write); };
  co_return response;
}

Task<http::Response> get_console(const Call& call) {
  const std::string sandbox_id = call.sandbox_id();
  http::Response response = bytes_response("application/octet-stream");
  response.body = co_await call.services.guests.console(call.tenant, sandbox_id);
  co_return response;
}

}  // namespace paddock::api::native
