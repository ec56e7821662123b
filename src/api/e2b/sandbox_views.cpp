#include "api/e2b/sandbox_views.h"

#include "api/e2b/egress.h"
#include "store/volumes.h"

namespace paddock::api::e2b {
namespace {

// For one with no end in sight, as the field is required.
constexpr auto kFarAhead = std::chrono::days(3650);

json::object identity_view(const model::Sandbox& sandbox) {
  const std::string name = model::template_name_in(sandbox.request.template_ref);
  return {{"sandboxID", model::compact_id(sandbox.id)},
          {"templateID", name},
          {"alias", name},
          {"clientID", "paddock"},
          {"envdVersion", kEnvdVersion}};
}

Time end_of(const model::Sandbox& sandbox) {
  if (sandbox.state == model::SandboxState::failed) return sandbox.updated_at;
  if (sandbox.stop && !model::has_vm(sandbox.state)) return sandbox.stop->at;
  return model::next_end(sandbox.request.idle, sandbox.activity, sandbox.state)
      .value_or(sandbox.created_at + kFarAhead);
}

}  // namespace

std::vector<model::SandboxState> states_shown_as(std::string_view name) {
  using enum model::SandboxState;
  if (name == "running") return {running, starting, resuming, restoring, pausing, suspending, stopping};
  if (name == "paused") return {paused, suspended, stopped, failed};
  throw Error(ErrorKind::invalid, R"({} is not a state: that is "running" or "paused")", sys::quote(name));
}

bool is_shown_as(std::string_view name, model::SandboxState state) {
  return std::ranges::count(states_shown_as(name), state) > 0;
}

Task<model::Sandbox> shown_sandbox(const Call& call) {
  const std::string id = sandbox_in_path(call);
  model::Sandbox sandbox = co_await call.services.sandboxes.get(call.tenant, id);
  if (!is_shown_as("running", sandbox.state) && !is_shown_as("paused", sandbox.state))
    throw Error(ErrorKind::not_found, "{}", model::not_running(id, sandbox.state, sandbox.failure).what());
  co_return sandbox;
}

json::object connection_view(const Call& call, const model::Sandbox& sandbox) {
  using Scope = control::SandboxTokens::Scope;
  const control::SandboxTokens& tokens = call.services.tokens;
  json::object view = identity_view(sandbox);
  view["domain"] = call.services.ports.domain();
  view["envdAccessToken"] = tokens.token_for(Scope::control, sandbox.id, call.caller.key_id);
  if (!sandbox.request.ingress.is_public)
    view["trafficAccessToken"] = tokens.token_for(Scope::traffic, sandbox.id, call.caller.key_id);
  return view;
}

Task<json::object> listed_view(const Call& call, const model::Sandbox& sandbox) {
  json::object view = identity_view(sandbox);
  view["startedAt"] = sys::to_rfc3339(sandbox.created_at);
  view["endAt"] = sys::to_rfc3339(end_of(sandbox));
  view["cpuCount"] = sandbox.size.cpus;
  view["memoryMB"] = sandbox.size.memory_mib;
  view["diskSizeMB"] = sandbox.size.disk_mib;
  view["state"] = is_shown_as("paused", sandbox.state) ? "paused" : "running";
  const model::IdlePolicy& idle = sandbox.request.idle;
  view["pausedRetentionSeconds"] = idle.retention_ms ? json::value(*idle.retention_ms / 1000) : json::value();
  const std::optional<Time> expiry = model::retention_end(idle, sandbox.state, end_of(sandbox));
  view["expiresAt"] = expiry ? json::value(sys::to_rfc3339(*expiry)) : json::value();
  if (sandbox.state == model::SandboxState::failed) view["envdUnresponsiveAtPause"] = true;
  json::object metadata;
  for (const auto& [key, value] : sandbox.request.metadata)
    metadata[key] = value.is_string() ? value : json::value(json::serialize(value));
  view["metadata"] = std::move(metadata);
  json::array mounts;
  for (const model::VolumeMount& mount : sandbox.request.mounts) {
    const std::optional<model::Volume> volume =
        co_await store::find_volume(call.services.store, call.tenant, mount.volume);
    mounts.push_back({{"name", volume && volume->name ? *volume->name : mount.volume}, {"path", mount.path}});
  }
  view["volumeMounts"] = std::move(mounts);
  co_return view;
}

Task<json::object> detail_view(const Call& call, const model::Sandbox& sandbox) {
  const model::SandboxRequest& request = sandbox.request;
  json::object view = co_await listed_view(call, sandbox);
  view["domain"] = call.services.ports.domain();
  if (std::ranges::count(request.token_holders, call.caller.key_id) > 0)
    view["envdAccessToken"] = connection_view(call, sandbox).at("envdAccessToken");
  const model::IdleStage* timeout = request.idle.as_timeout();
  const bool is_killed = request.idle.lease
                             ? request.idle.lease->action == model::IdleAction::remove
                             : timeout != nullptr && timeout->action == model::IdleAction::remove;
  view["lifecycle"] = {{"onTimeout", is_killed ? "kill" : "pause"},
                       {"autoResume", request.idle.wake_on_access}};
  if (sandbox.state == model::SandboxState::suspended || sandbox.state == model::SandboxState::stopped) {
    const bool has_memory =
        sandbox.state == model::SandboxState::suspended && sandbox.saved.value().has_memory;
    view["pauseMode"] = has_memory ? "full" : "filesystem";
  }
  json::object network{{"allowPublicTraffic", request.ingress.is_public},
                       {"exposeLocalhostPorts", !request.ingress.hides_loopback}};
  if (!request.ingress.host.empty()) network["maskRequestHost"] = request.ingress.host;
  if (!request.ingress.tls_ports.empty()) network["httpsPorts"] = sys::to_json(request.ingress.tls_ports);
  view["network"] = std::move(network);
  describe_egress(call, request.network, view);
  co_return view;
}

}  // namespace paddock::api::e2b
