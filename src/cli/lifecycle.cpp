#include "cli/lifecycle.h"

#include "cli/build_job.h"
#include "cli/output.h"
#include "cli/policy.h"
#include "cli/template_import.h"
#include "model/limits.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

constexpr Duration kProgressInterval = 100ms;
// The metadata of a sandbox that is to end with the process that serves it.
constexpr const char* kServerlessMark = "paddock_run_without_server";

Task<> wait_into(ApiClient& api, const json::value& accepted, json::value& operation) {
  operation = co_await api.wait_for_operation(accepted);
}

Task<> show_progress_of(Context& context, ApiClient& api, std::string path) {
  for (;;) {
    co_await sys::sleep_until(after(kProgressInterval));
    const json::value operation = co_await api.get(path);
    if (const std::string message = text_at(operation, "progress_message"); !message.empty()) {
      context.show_progress(message);
    } else {
      const std::string kind = text_at(operation, "kind");
      context.show_status(fmt::format("{}: {}", kind.substr(0, kind.find('_')), text_at(operation, "state")));
    }
  }
}

Task<> await_signal(Context& context, std::optional<int>& signal) {
  signal = co_await context.signals.next();
}

}  // namespace

Task<json::value> await_operation(Context& context, ApiClient& api, const json::value& accepted) {
  json::value operation;
  co_await sys::race(wait_into(api, accepted, operation),
                     show_progress_of(context, api, "/v1/operations/" + text_at(accepted, "operation_id")));
  context.end_progress();
  co_return result_of(operation);
}

std::optional<json::object> auto_lifecycle_from(const IdleOptions& options) {
  if (options.stages.empty()) return std::nullopt;
  std::multimap<std::chrono::milliseconds, json::object> by_time;
  for (const std::string& stage : options.stages) {
    if (stage == "never" && options.stages.size() == 1) break;
    const auto parts = sys::split(stage, ':');
    const auto time = model::parse_duration(parts.back());
    if (parts.size() != 2 || !time)
      throw Error(ErrorKind::invalid, "--idle {}: that is not ACTION:DURATION, such as suspend:10m",
                  sys::quote(stage));
    by_time.emplace(*time,
                    json::object{{"condition_set", "access_idle"}, {"at", parts[1]}, {"action", parts[0]}});
  }
  json::object policy = sys::parse_json(R"({"wake": {"on": ["access"]}, "stages": [],
      "condition_sets": {"access_idle": {"kind": "inactivity", "activity_source": "access"}}})")
                            .as_object();
  for (const auto& [time, stage] : by_time) policy["stages"].as_array().push_back(stage);
  if (options.no_auto_wake) policy.erase("wake");
  return policy;
}

json::object environment_from(const std::vector<std::string>& assignments) {
  json::object env;
  for (const std::string& assignment : assignments) {
    const std::size_t equals = assignment.find('=');
    const char* value =
        equals == std::string::npos ? std::getenv(assignment.c_str()) : &assignment[equals + 1];
    if (value == nullptr) {
      throw Error(ErrorKind::invalid, "-e {}: you have no such variable to pass on", sys::quote(assignment));
    }
    env[assignment.substr(0, equals)] = value;
  }
  return env;
}

std::map<std::string, std::string> metadata_from(const std::vector<std::string>& assignments) {
  std::map<std::string, std::string> metadata;
  for (const std::string& assignment : assignments) {
    const std::size_t equals = assignment.find('=');
    if (equals == std::string::npos)
      throw Error(ErrorKind::invalid, "--metadata {}: that is not KEY=VALUE", sys::quote(assignment));
    if (!metadata.emplace(assignment.substr(0, equals), assignment.substr(equals + 1)).second)
      throw Error(ErrorKind::invalid, "--metadata {}: that key has a value already", sys::quote(assignment));
  }
  return metadata;
}

Task<> NewSandbox::create(const SandboxOptions& options) {
  const json::value policy = co_await policy_from(api_, options.network);
  std::string template_ref = options.template_ref;
  if (options.image) template_ref = co_await template_for_image(context_, api_, *options.image);
  std::map<std::string, std::string> metadata = metadata_from(options.metadata);
  if (context_.serves_home) metadata[kServerlessMark] = "true";
  const json::object body{{"template", template_ref},
                          {"snapshot_id", sys::to_json(options.snapshot)},
                          {"memory", !options.from_disk},
                          {"auto_lifecycle", sys::to_json(auto_lifecycle_from(options.idle))},
                          {"network_policy", policy},
                          {"volume_mounts", volume_mounts_from(options.volumes)},
                          {"name", sys::to_json(options.name)},
                          {"env", environment_from(options.env)},
                          {"metadata", sys::to_json(metadata)},
                          {"resources", resources_from(options.size)}};
  // Not to be interrupted: without the answer there would be a sandbox and no id to delete it by.
  co_await sys::shield(ask(api_.request("POST", "/v1/sandboxes", body)));
  co_await await_operation(context_, api_, accepted_);
}

Task<> NewSandbox::ask(http::ClientRequest request) {
  accepted_ = co_await api_.send(std::move(request));
  id_ = text_at(accepted_, "sandbox_id");
}

Task<> NewSandbox::discard() {
  context_.end_progress();
  if (id_.empty()) co_return;
  try {
    co_await delete_sandbox(context_, api_, id_);
  } catch (const Error& error) {
    if (error.detail("code") != "not_found")
      tell(fmt::format("cannot delete sandbox {}: {}", id_, error.what()));
  }
}

Task<> delete_left_sandboxes(Context& context, ApiClient& api) {
  const json::array left =
      co_await api.get_all(fmt::format("/v1/sandboxes?metadata.{}=true", kServerlessMark));
  for (const json::value& sandbox : left) {
    const std::string id = text_at(sandbox, "id");
    try {
      co_await delete_sandbox(context, api, id);
    } catch (const Error& error) {
      tell(fmt::format("cannot delete sandbox {}, which an earlier command left: {}", id, error.what()));
    }
  }
}

Task<> delete_sandbox(Context& context, ApiClient& api, const std::string& id) {
  const json::value accepted = co_await api.send(api.request("DELETE", sandbox_path(id)));
  co_await await_operation(context, api, accepted);
}

std::string describe_event(const json::value& event) {
  std::string line = fmt::format("{:<19}", text_at(event, "event_type"));
  for (const char* key : {"kind", "cause", "state", "reason", "message"}) {
    if (const std::string text = text_at(event.at("event"), key); !text.empty()) line += " " + tame(text);
  }
  return line;
}

Task<> for_each_of(const std::vector<std::string>& names, std::string_view outcome, const Each& work) {
  std::size_t failures = 0;
  for (const std::string& name : names) {
    try {
      co_await work(name);
    } catch (const Error& error) {
      if (names.size() == 1) throw;
      tell(error.what());
      ++failures;
    }
  }
  if (failures > 0) throw Error(ErrorKind::internal, "{} of {} {}", failures, names.size(), outcome);
}

Task<std::optional<int>> until_signal(Context& context, Task<> work) {
  std::optional<int> signal;
  co_await sys::race(std::move(work), await_signal(context, signal));
  co_return signal;
}

Task<int> interruptibly(Context& context, Task<> work) {
  const std::optional<int> signal = co_await until_signal(context, std::move(work));
  co_return signal ? 128 + *signal : 0;
}

}  // namespace paddock::cli
