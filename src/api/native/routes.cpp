#include "api/native/routes.h"

#include <array>

#include "api/native/guest_routes.h"
#include "api/native/template_routes.h"
#include "api/native/tenant_routes.h"
#include "api/native/volume_routes.h"

namespace paddock::api::native {

namespace {

template <auto Handle, model::OperationKind Kind>
Task<http::Response> as_action(const Call& call) {
  return Handle(call, Kind);
}

}  // namespace

std::span<const Route> routes() {
  using enum Credential;
  using enum model::Role;
  using Kind = model::OperationKind;
  static constexpr auto kRoutes = std::to_array<Route>({
      {"POST", "/v1/sandboxes", api_key, create_sandbox},
      {"GET", "/v1/sandboxes", api_key, list_sandboxes},
      {"GET", "/v1/sandboxes/{sandbox_id}", api_key, get_sandbox},
      {"PATCH", "/v1/sandboxes/{sandbox_id}", api_key, update_sandbox},
      {"DELETE", "/v1/sandboxes/{sandbox_id}", api_key, delete_sandbox},
      {"POST", "/v1/sandboxes/{sandbox_id}:pause", api_key, as_action<act_on_sandbox, Kind::pause_sandbox>},
      {"POST", "/v1/sandboxes/{sandbox_id}:resume", api_key, as_action<act_on_sandbox, Kind::resume_sandbox>},
      {"POST", "/v1/sandboxes/{sandbox_id}:stop", api_key, as_action<act_on_sandbox, Kind::stop_sandbox>},
      {"POST", "/v1/sandboxes/{sandbox_id}:kill", api_key, as_action<act_on_sandbox, Kind::kill_sandbox>},
      {"POST", "/v1/sandboxes/{sandbox_id}:suspend", api_key,
       as_action<act_with_memory_or_not, Kind::suspend_sandbox>},
      {"POST", "/v1/sandboxes/{sandbox_id}:restore", api_key,
       as_action<act_with_memory_or_not, Kind::restore_sandbox>},
      {"POST", "/v1/sandboxes/{sandbox_id}:wake", api_key,
       as_action<act_with_memory_or_not, Kind::wake_sandbox>},
      {"POST", "/v1/sandboxes/{sandbox_id}:start", api_key,
       as_action<act_with_memory_or_not, Kind::start_sandbox>},
      {"POST", "/v1/sandboxes/{sandbox_id}:checkpoint", api_key, checkpoint_sandbox},
      {"POST", "/v1/sandboxes/{sandbox_id}:rollback", api_key, rollback_sandbox},
      {"POST", "/v1/sandboxes/{sandbox_id}:fork", api_key, fork_sandbox},
      {"POST", "/v1/sandboxes/{sandbox_id}:set_timeout", api_key, set_sandbox_timeout},
      {"POST", "/v1/sandboxes/{sandbox_id}:enable_snapshots", api_key, enable_sandbox_snapshots},
      {"POST", "/v1/sandboxes/{sandbox_id}:disable_snapshots", api_key,
       as_action<act_on_sandbox, Kind::disable_sandbox_snapshots>},
      {"GET", "/v1/sandboxes/{sandbox_id}/lifecycle-events", api_key, stream_lifecycle_events},
      {"GET", "/v1/sandboxes/{sandbox_id}/snapshots", api_key, list_sandbox_snapshots},
      {"GET", "/v1/sandboxes/{sandbox_id}/snapshots/{snapshot_id}", api_key, get_snapshot},
      {"GET", "/v1/snapshots", api_key, list_snapshots},
      {"POST", "/v1/snapshots:import", api_key, import_snapshot},
      {"GET", "/v1/snapshots/{snapshot_id}", api_key, get_snapshot},
      {"PATCH", "/v1/snapshots/{snapshot_id}", api_key, label_snapshot},
      {"DELETE", "/v1/snapshots/{snapshot_id}", api_key, delete_snapshot},
      {"GET", "/v1/snapshots/{snapshot_id}/export", api_key, export_snapshot, member},
      {"GET", "/v1/storage", api_key, get_storage, owner},
      {"POST", "/v1/storage:prune", api_key, prune_storage, owner},
      {"GET", "/v1/operations/{operation_id}/events", api_key, list_operation_events},
      {"GET", "/v1/operations/{operation_id}", api_key, get_operation},
      {"GET", "/v1/sandboxes/{sandbox_id}/network-policy", api_key, get_network_policy},
      {"GET", "/v1/sandboxes/{sandbox_id}/egress-log", api_key, get_sandbox_egress_log},
      {"GET", "/v1/egress-log", api_key, get_egress_log},
      {"GET", "/v1/egress-profiles", api_key, list_egress_profiles},
      {"GET", "/v1/secrets", api_key, list_secrets},
      {"PUT", "/v1/secrets/{name}", api_key, put_secret, admin},
      {"GET", "/v1/secrets/{name}", api_key, get_secret},
      {"DELETE", "/v1/secrets/{name}", api_key, delete_secret, admin},
      {"POST", "/v1/credential-references", api_key, register_credential_reference, admin},
      {"DELETE", "/v1/credential-references/{reference_id}", api_key, delete_credential_reference, admin},
      {"GET", "/v1/status", api_key, get_status},
      {"GET", "/openapi-m1.json", none, get_supported_openapi},
      {"GET", "/openapi.json", none, get_openapi},
      {"GET", "/openapi-full.json", api_key, get_openapi},
  });
  static const std::vector<Route> all =
      join_routes({kRoutes, tenant_routes(), guest_routes(), volume_routes(), template_routes(),
                   build_routes(), pool_routes()});
  return all;
}

}  // namespace paddock::api::native
