// The commands that change a sandbox's state.
#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/output.h"
#include "cli/policy.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

// Returns the operation's result.
Task<json::value> act(Context& context, ApiClient& api, std::string id, std::string verb, json::object body) {
  const json::value accepted = co_await api.send(api.request("POST", sandbox_path(id) + ":" + verb, body));
  co_return co_await await_operation(context, api, accepted);
}

Task<> act_on_one(Context& context, ApiClient& api, const ChangeState& options, std::string id) {
  json::object body;
  if (options.without_memory) body["memory"] = false;
  co_await act(context, api, std::move(id), options.verb, std::move(body));
}

Task<> perform(Context& context, ApiClient& api, const ChangeState& options) {
  const Each change = [&](const std::string& id) { return act_on_one(context, api, options, id); };
  const std::string outcome = fmt::format("sandboxes did not {}", options.verb);
  co_await for_each_of(options.ids, outcome, change);
}

Task<> perform(Context& context, ApiClient& api, const Checkpoint& options) {
  json::object body{{"label", sys::to_json(options.label)},
                    {"memory", !options.disk_only},
                    {"standalone", options.standalone}};
  const json::value result = co_await act(context, api, options.id, "checkpoint", std::move(body));
  print(text_at(result.at("controller_response"), "snapshot_id") + "\n");
}

Task<> perform(Context& context, ApiClient& api, const Rollback& options) {
  json::object body{{"snapshot_name", options.snapshot}, {"memory", !options.from_disk}};
  co_await act(context, api, options.id, "rollback", std::move(body));
}

Task<> perform(Context& context, ApiClient& api, const Fork& options) {
  json::value policy = co_await policy_from(api, options.network);
  if (options.no_network) policy = {{"egress", json::object{{"default_action", "deny"}}}};
  json::object body{{"count", options.count},
                    {"name", sys::to_json(options.name)},
                    {"env", environment_from(options.env)},
                    {"network_policy", policy}};
  body["auto_lifecycle"] = sys::to_json(auto_lifecycle_from(options.idle));
  const json::value result = co_await act(context, api, options.id, "fork", std::move(body));

  std::string ids;
  std::map<std::string, int> problems;
  for (const json::value& child : result.at("results").as_array()) {
    if (child.at("error").is_null()) {
      ids += text_at(child, "sandbox_id") + "\n";
    } else {
      ++problems[text_at(child.at("error"), "message")];
    }
  }
  print(ids);
  for (const auto& [message, count] : problems)
    tell(fmt::format("{} of {}: {}", count, options.count, message));
  if (!problems.empty()) throw Error(ErrorKind::internal, "not every child was made");
}

Task<> perform(Context& context, ApiClient& api, const Update& options) {
  json::object body;
  if (options.cpus || options.memory_mib)
    body["resources"] = {{"vcpu", sys::to_json(options.cpus)},
                         {"memory_mib", sys::to_json(options.memory_mib)}};
  if (const auto policy = auto_lifecycle_from(options.idle))
    body["auto_lifecycle"] = {{"mode", "set"}, {"policy", *policy}};
  if (body.empty()) throw Error(ErrorKind::invalid, "say what to change, such as --idle pause:5m");
  const json::value accepted = co_await api.send(api.request("PATCH", sandbox_path(options.id), body));
  co_await await_operation(context, api, accepted);
}

Task<> perform(Context& /*context*/, ApiClient& api, const SetTimeout& options) {
  const json::object body{{"timeout", options.timeout}};
  co_await api.send(api.request("POST", sandbox_path(options.id) + ":set_timeout", body));
}

Task<> perform(Context& context, ApiClient& api, const SnapshotSchedule& options) {
  json::object body{{"interval", sys::to_json(options.interval)},
                    {"keep", sys::to_json(options.keep)},
                    {"memory", options.with_memory}};
  const char* verb = options.off ? "disable_snapshots" : "enable_snapshots";
  co_await act(context, api, options.id, verb, std::move(body));
}

Task<> perform(Context& /*context*/, ApiClient& api, const Events& options) {
  const ApiClient::EventHandler show = [&](const json::value& event) {
    const std::string line = short_time(text_at(event, "created_at")) + "  " + describe_event(event);
    print((options.json ? json::serialize(event) : line) + "\n");
  };
  co_await api.follow(sandbox_path(options.id) + "/lifecycle-events", show);
}

template <class Options>
Task<int> perform_on_server(Context& context, Options options) {
  ApiClient api(context.loop, require_server(context.paths));
  co_return co_await interruptibly(context, perform(context, api, options));
}

}  // namespace

Task<int> execute(Context& context, ActionCommand options) {
  return std::visit([&](auto& chosen) { return perform_on_server(context, std::move(chosen)); }, options);
}

}  // namespace paddock::cli
