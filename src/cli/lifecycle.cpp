#include "cli/lifecycle.h"

#include "cli/policy.h"

namespace paddock::cli {
namespace {

constexpr Duration kPollInterval = 100ms;

Task<> await_operation(Context& context, ApiClient& api, const json::value& accepted) {
  const json::value* finished = accepted.as_object().if_contains("operation");
  json::value operation = finished != nullptr ? *finished : json::value();
  while (text_at(operation, "completed_at").empty()) {
    if (!operation.is_null()) co_await sys::sleep_until(after(kPollInterval));
    operation = co_await api.get("/v1/operations/" + text_at(accepted, "operation_id"));
    context.show_progress(text_at(operation, "progress_message"));
  }
  context.end_progress();
  const std::string state = text_at(operation, "state");
  if (state == "failed")
    throw Error(ErrorKind::internal, "{}", text_at(operation.at("terminal_error"), "message"));
  if (state != "succeeded") throw Error(ErrorKind::conflict, "the sandbox was deleted meanwhile");
}

Task<> await_signal(Context& context, std::optional<int>& signal) {
  signal = co_await context.signals.next();
}

}  // namespace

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

Task<> NewSandbox::create(const SandboxOptions& options) {
  const json::value policy = co_await policy_from(api_, options.network);
  const json::object body{{"template", options.template_ref},
                          {"network_policy", policy},
                          {"name", sys::to_json(options.name)},
                          {"env", environment_from(options.env)},
                          {"resources", json::object{{"vcpu", sys::to_json(options.cpus)},
                                                     {"memory_mib", sys::to_json(options.memory_mib)},
                                                     {"disk_mib", sys::to_json(options.disk_mib)}}}};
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

Task<> delete_sandbox(Context& context, ApiClient& api, const std::string& id) {
  const json::value accepted = co_await api.send(api.request("DELETE", sandbox_path(id)));
  co_await await_operation(context, api, accepted);
}

Task<> delete_each(const std::vector<std::string>& names, const char* plural, const Deletion& remove) {
  std::size_t failures = 0;
  for (const std::string& name : names) {
    try {
      co_await remove(name);
    } catch (const Error& error) {
      if (names.size() == 1) throw;
      tell(error.what());
      ++failures;
    }
  }
  if (failures > 0)
    throw Error(ErrorKind::internal, "{} of {} {} were not deleted", failures, names.size(), plural);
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
