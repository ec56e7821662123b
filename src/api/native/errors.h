#pragma once

#include "api/call.h"

// SPACE's three forms of an error, and its form of a bare success.
namespace paddock::api::native {

http::Response management_error(const Error& error, std::string_view request_id);
http::Response data_plane_error(const Error& error);
// For a stream that has already begun.
json::object error_frame(const Error& error);

inline http::Response ok_response() { return json_response(200, json::object{{"ok", true}}); }

const char* code_of(ErrorKind kind);

}  // namespace paddock::api::native
