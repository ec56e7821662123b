#include "api/native/guest_routes.h"

namespace paddock::api::native {

std::span<const Route> guest_routes() {
  using enum Credential;
  using enum model::Role;
  static constexpr auto kRoutes = std::to_array<Route>({
      {"POST", "/v1/sandboxes/{sandbox_id}/commands", api_key, create_command},
      {"GET", "/v1/sandboxes/{sandbox_id}/processes", api_key, list_processes, member},
      {"GET", "/v1/sandboxes/{sandbox_id}/processes/{process_id}", api_key, get_process, member},
      {"POST", "/v1/sandboxes/{sandbox_id}/processes/{process_id}:kill", api_key, kill_process},
      {"POST", "/v1/sandboxes/{sandbox_id}/processes/{process_id}:signal", api_key, signal_process},
      {"POST", "/v1/sandboxes/{sandbox_id}/processes/{process_id}:resize", api_key, resize_process},
      {"POST", "/v1/sandboxes/{sandbox_id}/processes/{process_id}:input", api_key, write_process_input},
      {"GET", "/v1/sessions/{session_id}/events", attach_token, stream_session_events},
      {"POST", "/v1/sandboxes/{sandbox_id}/process-sessions", api_key, create_process_session},
      {"POST", "/v1/sandboxes/{sandbox_id}/terminal-sessions", api_key, create_terminal_session},
      {"POST", "/v1/sandboxes/{sandbox_id}/file-watch-sessions", api_key, create_file_watch_session},
      {"POST", "/v1/sandboxes/{sandbox_id}/port-sessions", api_key, create_port_session},
      {"POST", "/v1/sandboxes/{sandbox_id}/protocol-sessions", api_key, create_protocol_session},
      {"GET", "/v1/sandboxes/{sandbox_id}/sessions", api_key, list_sessions},
      {"GET", "/v1/sandboxes/{sandbox_id}/sessions/{session_id}", api_key, get_session},
      {"DELETE", "/v1/sandboxes/{sandbox_id}/sessions/{session_id}", api_key, revoke_session},
      {"GET", "/v1/sessions/{session_id}/attach", attach_token, attach_session},
      {"*", "/v1/sessions/{session_id}/proxy/{path...}", attach_token, proxy_session},
      {"POST", "/v1/sandboxes/{sandbox_id}/files:stat", api_key, stat_file},
      {"POST", "/v1/sandboxes/{sandbox_id}/files:list", api_key, list_files},
      {"POST", "/v1/sandboxes/{sandbox_id}/files:read", api_key, read_file},
      {"POST", "/v1/sandboxes/{sandbox_id}/files:write", api_key, write_file},
      {"POST", "/v1/sandboxes/{sandbox_id}/files:write_batch", api_key, write_file_batch},
      {"POST", "/v1/sandboxes/{sandbox_id}/files:mkdir", api_key, make_directory},
      {"POST", "/v1/sandboxes/{sandbox_id}/files:remove", api_key, remove_file},
      {"POST", "/v1/sandboxes/{sandbox_id}/files:rename", api_key, rename_file},
      {"GET", "/v1/sandboxes/{sandbox_id}/files/content", api_key, download_file, member},
      {"PUT", "/v1/sandboxes/{sandbox_id}/files/content", api_key, upload_file},
      {"GET", "/v1/sandboxes/{sandbox_id}/files/tree", api_key, download_tree, member},
      {"PUT", "/v1/sandboxes/{sandbox_id}/files/tree", api_key, upload_tree},
      {"POST", "/v1/sandboxes/{sandbox_id}/files:changes_enable", api_key, enable_file_changes},
      {"POST", "/v1/sandboxes/{sandbox_id}/files:changes_disable", api_key, disable_file_changes},
      {"POST", "/v1/sandboxes/{sandbox_id}/files:modified", api_key, list_modified_files},
      {"GET", "/v1/sandboxes/{sandbox_id}/ports", api_key, list_ports},
      {"POST", "/v1/sandboxes/{sandbox_id}/ports/{port}/open", api_key, open_port},
      {"POST", "/v1/sandboxes/{sandbox_id}/ports/{port}/close", api_key, close_port},
      {"POST", "/v1/sandboxes/{sandbox_id}/ports/{port}/links", api_key, share_port},
      {"POST", "/v1/sandboxes/{sandbox_id}/ports/{port}/connect", api_key, connect_to_port},
      {"GET", "/v1/sandboxes/{sandbox_id}/stats", api_key, get_stats},
      {"GET", "/v1/sandboxes/{sandbox_id}/metrics-stream", api_key, stream_metrics},
      {"GET", "/v1/sandboxes/{sandbox_id}/console", api_key, get_console, member},
  });
  return kRoutes;
}

Task<json::value> optional_json_body(const Call& call) {
  if (call.request.length.value_or(0) == 0 && !call.request.headers.find("transfer-encoding"))
    co_return json::object();
  co_return co_await call.json_body();
}

http::Response bytes_response(const char* type) {
  http::Response response;
  response.headers.add("content-type", type);
  response.headers.add("x-content-type-options", "nosniff");
  return response;
}

}  // namespace paddock::api::native
