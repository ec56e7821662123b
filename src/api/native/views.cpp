#include "api/native/views.h"

namespace paddock::api::native {
namespace {

json::value time_view(const std::optional<Time>& time) {
  return time ? json::value(sys::to_rfc3339(*time)) : json::value();
}

json::object condition(const char* type, const char* status, std::string_view reason,
                       std::string_view message) {
  return {{"condition_type", type}, {"status", status}, {"reason", reason}, {"message", message}};
}

}  // namespace

json::object view(const model::Sandbox& sandbox) {
  const std::string_view state = sys::name_of(sandbox.state);
  const bool running = sandbox.state == model::SandboxState::running;
  const std::string summary =
      sandbox.failure ? sandbox.failure->message : fmt::format("the sandbox is {}", state);
  return {
      {"id", sandbox.id},
      {"name", sys::to_json(sandbox.request.name)},
      {"state", state},
      {"failure_code", sandbox.failure ? json::value("runtime_failure") : json::value()},
      {"conditions", json::array{condition("ready", running ? "true" : "false", state, summary),
                                 condition("network_ready", "true", "gateway",
                                           "its traffic goes through the egress gateway")}},
      {"template", sandbox.request.template_ref},
      {"template_digest", sys::to_json(sandbox.placement.template_digest)},
      {"resources", sys::to_json(sandbox.request.resources)},
      {"metadata", sys::to_json(sandbox.request.metadata)},
      {"expires_at", nullptr},
      {"idle_timeout", nullptr},
      {"idle_action", nullptr},
      {"created_at", time_view(sandbox.created_at)},
      {"updated_at", time_view(sandbox.updated_at)},
      {"engine", sandbox.placement.engine},
      {"from_pool", sandbox.placement.from_pool},
      {"failure", sys::to_json(sandbox.failure)},
  };
}

json::object view(const control::OperationStatus& status) {
  const model::Operation& operation = status.operation;
  const bool is_delete = operation.kind == model::OperationKind::delete_sandbox;
  const bool failed = operation.state == model::OperationState::failed;
  json::value result;
  if (operation.state == model::OperationState::succeeded) {
    result = {{"type", "sandbox"},
              {"sandbox_id", operation.sandbox_id},
              {"state", is_delete ? "deleted" : "running"},
              {"action", is_delete ? json::value("delete") : json::value()},
              {"controller_response", nullptr}};
  }
  return {
      {"id", operation.id},
      {"kind", sys::name_of(operation.kind)},
      {"state", sys::name_of(operation.state)},
      {"target_type", "sandbox"},
      {"target_id", operation.sandbox_id},
      {"progress_message", status.progress},
      {"terminal_error_code", failed ? json::value("operation_failed") : json::value()},
      {"terminal_error",
       failed ? json::value(json::object{{"message", operation.error.value_or("")}}) : json::value()},
      {"result", result},
      {"created_at", time_view(operation.created_at)},
      {"started_at", time_view(operation.created_at)},
      {"completed_at", time_view(operation.completed_at)},
      {"updated_at", time_view(operation.completed_at.value_or(operation.created_at))},
  };
}

json::object view(const control::IssuedSession& issued) {
  const model::Session& session = issued.session;
  const std::string root = "/v1/sessions/" + session.id;
  return {
      {"session_id", session.id},
      {"process_id", session.id},
      {"sandbox_id", session.sandbox_id},
      {"state", session.pending ? "pending" : "open"},
      {"attach", json::object{{"url", root + "/attach"},
                              {"events_url", root + "/events"},
                              {"token", issued.token},
                              {"expires_at", time_view(session.token_expires_at)},
                              {"token_transport", json::array({json::value("authorization_header")})}}},
      {"created_at", time_view(session.created_at)},
      {"updated_at", time_view(session.updated_at)},
      {"expires_at", time_view(session.expires_at)},
  };
}

json::object view(const model::ProcessInfo& process) {
  json::object object{{"process_id", process.id},
                      {"pid", process.pid},
                      {"command", sys::to_json(process.argv)},
                      {"cwd", sys::to_json(process.cwd)},
                      {"user", sys::to_json(process.user)},
                      {"tag", nullptr}};
  if (const auto& exit = process.exit) {
    object["state"] = "exited";
    object["exit_code"] = exit->exit_code;
    object["exit_status"] = sys::name_of(exit->status);
    object["ended_at"] = time_view(exit->ended_at);
    if (exit->signal) object["signal"] = *exit->signal;
    if (exit->cause) object["cause"] = sys::name_of(*exit->cause);
  }
  return object;
}

json::object view(const model::Secret& secret) {
  const bool is_stored = !secret.id.empty();
  return {{"name", secret.name},
          {"source", is_stored ? "store" : "operator"},
          {"destinations", sys::to_json(secret.destinations)},
          {"arn", sys::to_json(secret.arn)},
          {"version", is_stored ? json::value(secret.version) : json::value()},
          {"created_at", is_stored ? time_view(secret.created_at) : json::value()},
          {"updated_at", is_stored ? time_view(secret.updated_at) : json::value()}};
}

json::object view(const model::EgressEntry& entry) {
  json::object object = sys::to_json(entry).as_object();
  object["at"] = time_view(entry.at);
  return object;
}

std::string guest_timing(Duration duration) {
  return fmt::format("guest;dur={:.3f}", std::chrono::duration<double, std::milli>(duration).count());
}

}  // namespace paddock::api::native
