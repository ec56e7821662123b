#pragma once

#include "api/native/routes.h"

namespace paddock::api::native {

// Everything that reaches into a guest.
std::span<const Route> guest_routes();

// An empty object if the request has no body.
Task<json::value> optional_json_body(const Call& call);
// For a guest's bytes, which no browser may take for a page.
http::Response bytes_response(const char* type);
Task<std::shared_ptr<control::Visit>> visit_for_files(const Call& call);
// Gives the error for a missing path SPACE's detail.
Error about_path(const Error& error);

// command_routes.cpp
Task<http::Response> create_command(const Call& call);
Task<http::Response> list_processes(const Call& call);
Task<http::Response> get_process(const Call& call);
Task<http::Response> kill_process(const Call& call);
Task<http::Response> signal_process(const Call& call);
Task<http::Response> resize_process(const Call& call);
Task<http::Response> write_process_input(const Call& call);
Task<http::Response> stream_session_events(const Call& call);

// session_routes.cpp
Task<http::Response> create_process_session(const Call& call);
Task<http::Response> create_terminal_session(const Call& call);
Task<http::Response> create_file_watch_session(const Call& call);
Task<http::Response> create_port_session(const Call& call);
Task<http::Response> create_protocol_session(const Call& call);
Task<http::Response> list_sessions(const Call& call);
Task<http::Response> get_session(const Call& call);
Task<http::Response> revoke_session(const Call& call);

// attach.cpp
Task<http::Response> attach_session(const Call& call);

// proxy_routes.cpp
Task<http::Response> proxy_session(const Call& call);

// file_routes.cpp
Task<http::Response> stat_file(const Call& call);
Task<http::Response> list_files(const Call& call);
Task<http::Response> read_file(const Call& call);
Task<http::Response> write_file(const Call& call);
Task<http::Response> write_file_batch(const Call& call);
Task<http::Response> make_directory(const Call& call);
Task<http::Response> remove_file(const Call& call);
Task<http::Response> rename_file(const Call& call);
Task<http::Response> download_file(const Call& call);
Task<http::Response> upload_file(const Call& call);
Task<http::Response> download_tree(const Call& call);
Task<http::Response> upload_tree(const Call& call);

// change_routes.cpp
Task<http::Response> enable_file_changes(const Call& call);
Task<http::Response> disable_file_changes(const Call& call);
Task<http::Response> list_modified_files(const Call& call);

// port_routes.cpp
Task<http::Response> list_ports(const Call& call);
Task<http::Response> open_port(const Call& call);
Task<http::Response> close_port(const Call& call);
Task<http::Response> share_port(const Call& call);
Task<http::Response> connect_to_port(const Call& call);

// stats_routes.cpp
Task<http::Response> get_stats(const Call& call);
Task<http::Response> stream_metrics(const Call& call);
Task<http::Response> get_console(const Call& call);

}  // namespace paddock::api::native
