#pragma once

#include <span>
#include <string_view>

#include "api/call.h"
#include "model/tenant.h"

namespace paddock::api {

// A handler checks any token itself.
enum class Credential : std::uint8_t { none, api_key, attach_token };

struct Route {
  std::string_view method;  // "*" takes any.
  std::string_view path;
  Credential credential;
  Task<http::Response> (*handle)(const Call&);
  // The least that a key needs. Unset: viewer to GET, and otherwise member.
  std::optional<model::Role> role{};
};

// Notes the route and its parameters in `call`. Null if there is none, and `allowed` then has the methods
// that the path does take.
const Route* match_route(std::span<const Route> routes, Call& call, std::span<const std::string> path,
                         std::string& allowed);

std::vector<Route> join_routes(std::initializer_list<std::span<const Route>> parts);

}  // namespace paddock::api
