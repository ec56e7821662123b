#include "api/native/routes.h"

#include <array>

namespace paddock::api::native {

std::span<const Route> routes() {
  using enum Credential;
  static constexpr auto kRoutes = std::to_array<Route>({
      {"POST", "/v1/sandboxes", api_key, create_sandbox},
      {"GET", "/v1/sandboxes", api_key, list_sandboxes},
      {"GET", "/v1/sandboxes/{sandbox_id}", api_key, get_sandbox},
      {"PATCH", "/v1/sandboxes/{sandbox_id}", api_key, update_sandbox},
      {"DELETE", "/v1/sandboxes/{sandbox_id}", api_key, delete_sandbox},
      {"GET", "/v1/operations/{operation_id}", api_key, get_operation},
      {"POST", "/v1/sandboxes/{sandbox_id}/commands", api_key, create_command},
      {"GET", "/v1/sandboxes/{sandbox_id}/processes", api_key, list_processes},
      {"GET", "/v1/sandboxes/{sandbox_id}/processes/{process_id}", api_key, get_process},
      {"POST", "/v1/sandboxes/{sandbox_id}/processes/{process_id}:kill", api_key, kill_process},
      {"POST", "/v1/sandboxes/{sandbox_id}/processes/{process_id}:signal", api_key, signal_process},
      {"POST", "/v1/sandboxes/{sandbox_id}/processes/{process_id}:input", api_key, write_process_input},
      {"GET", "/v1/sessions/{session_id}/events", attach_token, stream_session_events},
      {"GET", "/v1/sandboxes/{sandbox_id}/network-policy", api_key, get_network_policy},
      {"GET", "/v1/sandboxes/{sandbox_id}/egress-log", api_key, get_sandbox_egress_log},
      {"GET", "/v1/egress-log", api_key, get_egress_log},
      {"GET", "/v1/egress-profiles", api_key, list_egress_profiles},
      {"GET", "/v1/secrets", api_key, list_secrets},
      {"PUT", "/v1/secrets/{name}", api_key, put_secret},
      {"GET", "/v1/secrets/{name}", api_key, get_secret},
      {"DELETE", "/v1/secrets/{name}", api_key, delete_secret},
      {"POST", "/v1/credential-references", api_key, register_credential_reference},
      {"DELETE", "/v1/credential-references/{reference_id}", api_key, delete_credential_reference},
      {"GET", "/v1/status", api_key, get_status},
      {"GET", "/openapi-m1.json", none, get_supported_openapi},
      {"GET", "/openapi.json", none, get_openapi},
      {"GET", "/openapi-full.json", api_key, get_openapi},
  });
  return kRoutes;
}

}  // namespace paddock::api::native
