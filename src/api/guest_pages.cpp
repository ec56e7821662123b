#include "api/guest_pages.h"

#include <boost/algorithm/string/replace.hpp>
#include <fmt/format.h>

#include "http/proxy.h"
#include "http/tls_tunnel.h"
#include "sys/text.h"

namespace paddock::api {
namespace {

constexpr Duration kHandshakePatience = 30s;

Task<> fail_after(Task<> ending, ErrorKind kind) {
  co_await std::move(ending);
  throw Error(kind, "the client's right to this port has ended");
}

Task<> begin_forwarding(http::Request& request, std::shared_ptr<sys::Duplex> connection,
                        http::Response& response) {
  response = co_await http::forward(request, std::move(connection));
}

}  // namespace

Task<http::Response> forward_to_guest(control::Services& services, const std::string& tenant,
                                      const control::PortAddress& address, model::IngressPolicy policy,
                                      http::Request& request, std::string origin,
                                      std::function<Task<>()> ending) {
  const std::size_t scheme_end = origin.find("://");
  http::Headers& headers = request.headers;
  for (const char* name : {"forwarded", "x-forwarded-for", "x-forwarded-port", "x-real-ip"})
    headers.remove(name);
  // A client may send its API key with every request.
  for (const char* name : {"authorization", "x-api-key"}) {
    const std::string_view value = headers.find(name).value_or("");
    if (services.keys.knows(value.substr(value.rfind(' ') + 1))) headers.remove(name);
  }
  if (!policy.host.empty())
    headers.set("host",
                boost::replace_all_copy(policy.host, model::kPortVariable, std::to_string(address.port)));
  headers.set("x-forwarded-proto", origin.substr(0, scheme_end));
  headers.set("x-forwarded-host", origin.substr(scheme_end + 3));
  http::Response response;
  try {
    std::shared_ptr<sys::Duplex> connection =
        co_await services.guests.connect(tenant, address.sandbox_id, address.port,
                                         policy.hides_loopback && address.port != model::kInterpreterPort);
    if (std::ranges::count(policy.tls_ports, address.port) > 0)
      connection = co_await http::secure_unchecked(connection, after(kHandshakePatience));
    co_await sys::race(begin_forwarding(request, std::move(connection), response),
                       fail_after(ending(), ErrorKind::unauthorized));
  } catch (const Error& error) {
    constexpr std::array kPassed{ErrorKind::rate_limited, ErrorKind::not_ready,   ErrorKind::invalid,
                                 ErrorKind::not_found,    ErrorKind::no_capacity, ErrorKind::unauthorized};
    if (error.detail("reason") == "sandbox_not_running" || std::ranges::count(kPassed, error.kind()) > 0)
      throw;
    throw Error(ErrorKind::protocol, "port {} of the sandbox did not answer: {}", address.port, error.what())
        .with("fault", "guest");
  }
  response.stream = [stream = std::move(response.stream),
                     ending = std::move(ending)](const http::BodyWriter& write) {
    return sys::race(stream(write), fail_after(ending(), ErrorKind::unavailable));
  };
  co_return response;
}

void keep_off_our_origin(http::Headers& headers) {
  headers.add("content-security-policy", "sandbox");
  headers.set("x-content-type-options", "nosniff");
  for (const char* name : {"clear-site-data", "strict-transport-security", "alt-svc",
                           "service-worker-allowed", "nel", "report-to"})
    headers.remove(name);
}

void confine_cookies(http::Headers& headers, std::string_view added_attributes) {
  for (auto& [name, value] : headers) {
    if (!sys::equal_in_any_case(name, "set-cookie")) continue;
    std::vector<std::string_view> parts = sys::split(value, ';');
    const auto names_domain = [](std::string_view part) {
      return sys::equal_in_any_case(sys::trim(part.substr(0, part.find('='))), "domain");
    };
    parts.erase(std::remove_if(parts.begin() + 1, parts.end(), names_domain), parts.end());
    value = fmt::format("{}{}", fmt::join(parts, ";"), added_attributes);
  }
}

}  // namespace paddock::api
