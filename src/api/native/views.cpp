#include "api/native/views.h"

#include "api/native/errors.h"
#include "api/native/idle_policy.h"
#include "api/native/volume_routes.h"

namespace paddock::api::native {
namespace {

json::object condition(const char* type, const char* status, std::string_view reason,
                       std::string_view message) {
  return {{"condition_type", type}, {"status", status}, {"reason", reason}, {"message", message}};
}

// For a sandbox that is not running, and not on its way there.
json::value stop_reason_of(const model::Sandbox& sandbox) {
  if (sandbox.failure)
    return {{"reason", sys::name_of(sandbox.failure->reason)}, {"message", sandbox.failure->message}};
  if (!sandbox.stop) return nullptr;
  const auto& [by, cause, at] = *sandbox.stop;
  const bool is_idle = cause == model::Cause::idle;
  std::string_view reason = is_idle ? "idle" : "requested";
  std::string_view why = is_idle ? "by its idle policy" : "on request";
  if (by == model::OperationKind::kill_sandbox) reason = "killed";
  if (cause == model::Cause::expiry) std::tie(reason, why) = std::pair("expired", "at the end of its lease");
  return {{"reason", reason},
          {"message", fmt::format("{} at {}, {}", model::verb_of(by), sys::to_rfc3339(at), why)}};
}

json::value schedule_view(const std::optional<model::SnapshotSchedule>& schedule) {
  if (!schedule) return nullptr;
  return {{"interval", duration_text(schedule->interval_ms)},
          {"keep", schedule->keep},
          {"memory", schedule->with_memory}};
}

const char* problem_code(const model::Problem& problem) {
  constexpr std::array kTelling{ErrorKind::conflict, ErrorKind::not_found, ErrorKind::failed_precondition,
                                ErrorKind::no_capacity, ErrorKind::quota_exceeded};
  return std::ranges::count(kTelling, problem.kind) > 0 ? code_of(problem.kind) : "operation_failed";
}

json::value problem_view(const std::optional<model::Problem>& problem) {
  if (!problem) return nullptr;
  return {{"code", problem_code(*problem)},
          {"message", problem->message},
          {"details", sys::to_json(problem->details)}};
}

json::value result_of(const model::Operation& operation) {
  using model::OperationKind;
  if (operation.state != model::OperationState::succeeded) return nullptr;
  if (operation.kind == OperationKind::fork_sandbox) {
    json::array results;
    for (const auto& [sandbox_id, problem] : operation.children)
      results.push_back({{"sandbox_id", sys::to_json(sandbox_id)}, {"error", problem_view(problem)}});
    return {{"type", "fork"}, {"results", results}};
  }
  const bool has_action =
      operation.kind != OperationKind::create_sandbox && operation.kind != OperationKind::update_sandbox;
  json::value snapshot;
  if (const auto& id = operation.snapshot_id) snapshot = {{"snapshot_id", *id}, {"snapshot_name", *id}};
  return {
      {"type", "sandbox"},
      {"sandbox_id", operation.sandbox_id},
      {"state",
       operation.kind == OperationKind::delete_sandbox ? "deleted" : sys::name_of(operation.resulting_state)},
      {"action", has_action ? json::value(model::verb_of(operation.kind)) : json::value()},
      {"controller_response", snapshot}};
}

}  // namespace

json::value time_view(const std::optional<Time>& time) {
  return time ? json::value(sys::to_rfc3339(*time)) : json::value();
}

json::object view(const model::Sandbox& sandbox) {
  const std::string_view state = sys::name_of(sandbox.state);
  const bool running = sandbox.state == model::SandboxState::running;
  const std::string summary =
      sandbox.failure ? sandbox.failure->message : fmt::format("the sandbox is {}", state);
  const model::IdlePolicy& idle = sandbox.request.idle;
  const model::IdleStage* timeout = idle.as_timeout();
  return {
      {"id", sandbox.id},
      {"name", sys::to_json(sandbox.request.name)},
      {"state", state},
      {"failure_code", sandbox.failure ? json::value("runtime_failure") : json::value()},
      {"conditions", json::array{condition("ready", running ? "true" : "false", state, summary),
                                 condition("network_ready", "true", "gateway",
                                           "its traffic goes through the egress gateway")}},
      {"template", sandbox.request.template_ref},
      {"template_digest", sys::to_json(sandbox.placement.origin.template_digest)},
      {"resources", sys::to_json(sandbox.request.resources)},
      {"metadata", sys::to_json(sandbox.request.metadata)},
      {"volume_mounts", mounts_view(sandbox.request.mounts)},
      {"expires_at", time_view(model::next_end(idle, sandbox.activity, sandbox.state))},
      {"idle_timeout", timeout != nullptr ? json::value(duration_text(timeout->after_ms)) : json::value()},
      {"idle_action", timeout != nullptr ? json::value(action_name(timeout->action)) : json::value()},
      {"created_at", time_view(sandbox.created_at)},
      {"updated_at", time_view(sandbox.updated_at)},
      {"engine", sandbox.placement.origin.fit.engine},
      {"from_pool", sandbox.placement.from_pool},
      {"failure", sys::to_json(sandbox.failure)},
      {"stop_reason", stop_reason_of(sandbox)},
      {"auto_lifecycle", view(idle)},
      {"snapshot_schedule", schedule_view(sandbox.schedule)},
      {"parent_id", sys::to_json(sandbox.parent_id)},
      {"snapshot_id", sys::to_json(sandbox.request.snapshot_id)},
  };
}

json::object view(const control::OperationStatus& status) {
  const model::Operation& operation = status.operation;
  const bool failed = operation.state == model::OperationState::failed && operation.problem;
  return {
      {"id", operation.id},
      {"kind", sys::name_of(operation.kind)},
      {"state", sys::name_of(operation.state)},
      {"cause", sys::name_of(operation.cause)},
      {"target_type", "sandbox"},
      {"target_id", operation.sandbox_id},
      {"progress_message", status.progress},
      {"terminal_error_code", failed ? json::value(problem_code(*operation.problem)) : json::value()},
      {"terminal_error", failed ? problem_view(operation.problem) : json::value()},
      {"result", result_of(operation)},
      {"created_at", time_view(operation.created_at)},
      {"started_at", time_view(operation.started_at)},
      {"completed_at", time_view(operation.completed_at)},
      {"updated_at",
       time_view(operation.completed_at.value_or(operation.started_at.value_or(operation.created_at)))},
  };
}

http::Response accepted(const control::OperationStatus& status) {
  json::object body{{"operation_id", status.operation.id}, {"sandbox_id", status.operation.sandbox_id}};
  if (status.operation.completed_at) body["operation"] = view(status);
  http::Response response = json_response(202, body);
  response.headers.add("server-timing", guest_timing(status.guest_time));
  return response;
}

json::object view(const model::Snapshot& snapshot) {
  const model::SavedState& state = snapshot.state;
  return {{"id", snapshot.id},
          {"sandbox_id", sys::to_json(snapshot.sandbox_id)},
          {"snapshot_type", state.has_memory ? "full" : "disk"},
          {"state", "ready"},  // It is recorded only once it is.
          {"label", sys::to_json(snapshot.label)},
          {"retention_tier", sys::name_of(snapshot.retention)},
          {"size_bytes", state.size_bytes},
          {"added_bytes", state.added_bytes},
          {"resources", sys::to_json(snapshot.resources)},
          {"template", snapshot.template_ref},
          {"template_digest", sys::to_json(state.origin.template_digest)},
          {"memory_needs", state.has_memory ? sys::to_json(state.origin.fit) : json::value()},
          {"failure_reason", nullptr},
          {"created_at", time_view(snapshot.created_at)}};
}

json::object view(const model::Event& event) {
  return {{"operation_id", sys::to_json(event.operation_id)},
          {"sequence", event.sequence},
          {"event_type", event.type},
          {"event", event.details},
          {"created_at", time_view(event.created_at)}};
}

json::object view(const control::Usage& usage) {
  json::array parts;
  for (const auto& [kind, tally] : usage.survey.use) {
    std::uint64_t reclaimable = 0;
    for (const model::Reclaimable& item : usage.survey.reclaimable)
      reclaimable += item.kind == kind ? item.bytes : 0;
    parts.push_back({{"kind", sys::name_of(kind)},
                     {"count", tally.count},
                     {"bytes", tally.bytes},
                     {"reclaimable_bytes", reclaimable}});
  }
  return {{"parts", parts},
          {"free_bytes", usage.survey.free_bytes},
          {"disks_share_blocks", usage.survey.disks_share_blocks},
          {"largest_sandboxes", sys::to_json(usage.largest)}};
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
