#include "api/native/guest_routes.h"

namespace paddock::api::native {

std::span<const Route> guest_routes() {
  using enum Credential;
  static constexpr auto kRoutes = std::to_array<Route>({
      {"POST", "/v1/sandboxes/{sandbox_id}/commands", api_key, create_command},
      {"GET", "/v1/sandboxes/{sandbox_id}/processes", api_key, list_processes},
      {"GET", "/v1/sandboxes/{sandbox_id}/processes/{process_id}", api_key, get_process},
      {"POST", "/v1/sandboxes/{sandbox_id}/processes/{process_id}:kill", api_key, kill_process},
      {"POST", "/v1/sandboxes/{sandbox_id}/processes/{process_id}:signal", api_key, signal_process},
      {"POST", "/v1/sandboxes/{sandbox_id}/processes/{process_id}:input", api_key, write_process_input},
      {"GET", "/v1/sessions/{session_id}/events", attach_token, stream_session_events},
  });
  return kRoutes;
}

}  // namespace paddock::api::native
