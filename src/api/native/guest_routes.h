#pragma once

#include "api/native/routes.h"

namespace paddock::api::native {

// Everything that reaches into a guest.
std::span<const Route> guest_routes();

// command_routes.cpp
Task<http::Response> create_command(const Call& call);
Task<http::Response> stream_session_events(const Call& call);
Task<http::Response> list_processes(const Call& call);
Task<http::Response> get_process(const Call& call);
Task<http::Response> kill_process(const Call& call);
Task<http::Response> signal_process(const Call& call);
Task<http::Response> write_process_input(const Call& call);

}  // namespace paddock::api::native
