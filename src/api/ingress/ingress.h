#pragma once

#include "control/services.h"
#include "http/server.h"

namespace paddock::api::ingress {

// Takes every request whose host names a guest's port, so that no guest's page ever has the origin of `rest`,
// which gets the others.
class Ingress final : public http::Handler {
 public:
  Ingress(control::Services& services, http::Handler& rest) : services_(services), rest_(rest) {}

  Task<http::Response> handle(http::Request& request) override;
  http::Response refuse(const Error& error) override { return rest_.refuse(error); }

 private:
  Task<http::Response> serve(http::Request& request, control::PortAddress address);

  control::Services& services_;
  http::Handler& rest_;
};

std::optional<control::PortAddress> port_in_host(const http::Request& request);

// Checks the client's right to the port, by the request's link or by `other_tokens`, and forwards it.
Task<http::Response> pass_in(control::Services& services, http::Request& request,
                             control::PortAddress address, std::vector<std::string> other_tokens);

// A link is the port's URL with this in its query.
constexpr std::string_view kTokenParameter = "paddock_token";

}  // namespace paddock::api::ingress
