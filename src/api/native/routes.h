#pragma once

#include "api/route.h"

namespace paddock::api::native {

// Exactly the operations of the OpenAPI document.
std::span<const Route> routes();

// sandbox_routes.cpp
Task<http::Response> create_sandbox(const Call& call);
Task<http::Response> list_sandboxes(const Call& call);
Task<http::Response> get_sandbox(const Call& call);
Task<http::Response> update_sandbox(const Call& call);
Task<http::Response> delete_sandbox(const Call& call);
Task<http::Response> get_operation(const Call& call);
Task<http::Response> get_status(const Call& call);

// action_routes.cpp
Task<http::Response> act_on_sandbox(const Call& call, model::OperationKind kind);
Task<http::Response> act_with_memory_or_not(const Call& call, model::OperationKind kind);
Task<http::Response> checkpoint_sandbox(const Call& call);
Task<http::Response> rollback_sandbox(const Call& call);
Task<http::Response> enable_sandbox_snapshots(const Call& call);
Task<http::Response> fork_sandbox(const Call& call);
Task<http::Response> set_sandbox_timeout(const Call& call);

// history_routes.cpp
Task<http::Response> list_operation_events(const Call& call);
Task<http::Response> stream_lifecycle_events(const Call& call);

// snapshot_routes.cpp
Task<http::Response> list_snapshots(const Call& call);
Task<http::Response> list_sandbox_snapshots(const Call& call);
Task<http::Response> get_snapshot(const Call& call);
Task<http::Response> label_snapshot(const Call& call);
Task<http::Response> delete_snapshot(const Call& call);
Task<http::Response> export_snapshot(const Call& call);
Task<http::Response> import_snapshot(const Call& call);
Task<http::Response> get_storage(const Call& call);
Task<http::Response> prune_storage(const Call& call);

// egress_routes.cpp
Task<http::Response> get_network_policy(const Call& call);
Task<http::Response> get_sandbox_egress_log(const Call& call);
Task<http::Response> get_egress_log(const Call& call);
Task<http::Response> list_egress_profiles(const Call& call);

// secret_routes.cpp
Task<http::Response> put_secret(const Call& call);
Task<http::Response> get_secret(const Call& call);
Task<http::Response> list_secrets(const Call& call);
Task<http::Response> delete_secret(const Call& call);
Task<http::Response> register_credential_reference(const Call& call);
Task<http::Response> delete_credential_reference(const Call& call);

// openapi.cpp
Task<http::Response> get_openapi(const Call& call);
Task<http::Response> get_supported_openapi(const Call& call);

}  // namespace paddock::api::native
