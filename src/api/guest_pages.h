#pragma once

#include <functional>

#include "control/services.h"
#include "http/message.h"

// What every way of showing a guest's HTTP server has in common.
namespace paddock::api {

// The request gets the Host that `policy` names, with the name that the client used in
// X-Forwarded-Host. `origin` is that name's, as in "https://host:port". A failure of the guest's has the
// detail `fault` = `guest`.
// The request, or its answer, is cut when `ending` returns.
Task<http::Response> forward_to_guest(control::Services& services, const std::string& tenant,
                                      const control::PortAddress& address, model::IngressPolicy policy,
                                      http::Request& request, std::string origin,
                                      std::function<Task<>()> ending);
// For an answer that comes from the API's own origin: the page gets none, and says nothing about the host.
void keep_off_our_origin(http::Headers& headers);
// Each Set-Cookie loses its Domain, so it stays with the host that set it.
void confine_cookies(http::Headers& headers, std::string_view added_attributes);

}  // namespace paddock::api
