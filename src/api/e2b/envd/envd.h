#pragma once

#include "api/e2b/envd/connect.h"
#include "api/e2b/wire.h"

// What E2B's agent serves in the guest. Here the server does, and asks our own agent.
namespace paddock::api::e2b {

std::span<const Route> envd_routes();
// Each is in the file of its name.
std::span<const Route> process_calls();
std::span<const Route> filesystem_calls();
std::span<const Route> transfer_routes();

// In the form that the request's route has.
http::Response envd_error(const http::Request& request, const Error& error);

constexpr Route envd_route(std::string_view path, Task<http::Response> (*handle)(const Call&),
                           std::string_view method = "POST") {
  return {method, path, Credential::attach_token, handle, model::Role::member};
}

// Unset: the template's.
std::optional<std::string> user_of(const Call& call);
// For the agent. Here a relative one is below the user's home, and an empty one is the working folder.
std::string guest_path(const std::string& path);
// As envd does it: with root's rights, in the user's name.
model::FileRequest file_request(const Call& call, model::FileVerb verb, const std::string& path);

constexpr std::string_view kMetadataPrefix = "e2b.";  // Of extended attributes.

Task<std::shared_ptr<model::Guest>> reach_guest(const Call& call);
Task<std::shared_ptr<control::Visit>> visit_guest(const Call& call, control::Use use,
                                                  control::Visit::Kind kind = control::Visit::Kind::working);

inline http::Response empty_message() { return json_response(200, json::object()); }

}  // namespace paddock::api::e2b
