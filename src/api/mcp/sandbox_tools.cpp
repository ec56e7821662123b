#include <algorithm>

#include "api/mcp/text.h"
#include "api/mcp/tools.h"
#include "sys/text.h"

namespace paddock::api::mcp {

namespace {

constexpr std::int64_t kMostForks = 10;
constexpr std::size_t kMostNoteBytes = 200;
constexpr std::size_t kMostCheckpointsShown = 50;
constexpr std::size_t kMostRuleBytesShown = 2000;

// Each tool has only its own.
struct SandboxArguments {
  std::string sandbox_id;
  std::string checkpoint_id;
  std::string note;
  std::optional<std::string> name;
  std::map<std::string, std::string> env;
  std::optional<std::int64_t> cpus;
  std::optional<std::int64_t> memory_mib;
  std::int64_t count = 1;
};
BOOST_DESCRIBE_STRUCT(SandboxArguments, (),
                      (sandbox_id, checkpoint_id, note, name, env, cpus, memory_mib, count))

std::string rules_in(const json::value& list) {
  if (!list.is_array() || list.get_array().empty()) return "";
  const std::string text = json::serialize(list);
  return as_text(text.substr(0, kMostRuleBytesShown)) + (text.size() > kMostRuleBytesShown ? "..." : "");
}

// Picks its fields by name, since a policy may hold the values of secrets.
std::string describe_network(const json::value& policy) {
  const json::value& egress = field_of(policy, "egress");
  std::string allowed = rules_in(field_of(egress, "allow"));
  if (text_of(egress, "default_action") == "allow") allowed = "the public internet";
  if (allowed.empty()) return "It has no network access.";
  std::string text = "Its network access is limited to " + allowed;
  if (const std::string denied = rules_in(field_of(egress, "deny")); !denied.empty())
    text += ", except " + denied;
  json::array variables;
  if (const json::array* credentials = field_of(policy, "credentials").if_array()) {
    for (const json::value& credential : *credentials) {
      if (const std::string name = text_of(credential, "env"); !name.empty()) variables.emplace_back(name);
    }
  }
  if (variables.empty()) return text + ".";
  return fmt::format(
      "{}.\nThe variables {} hold placeholders for secrets. Use one as you would the secret, in an "
      "authentication header: the real value is put in on the way to its host.",
      text, rules_in(variables));
}

Task<> operate_into(NativeClient& api, http::ClientRequest request, json::value& result) {
  result = co_await api.operate(std::move(request));
}

Task<> checkpoint_into(Workspace& workspace, const SandboxArguments& given, std::string& id) {
  id = co_await workspace.checkpoint(given.sandbox_id, given.note);
}

}  // namespace

Task<ToolResult> create_sandbox(Workspace& workspace, const json::value& arguments) {
  const auto given = sys::from_json<SandboxArguments>(arguments);
  json::object fields;
  fields["name"] = sys::to_json(given.name);
  fields["env"] = sys::to_json(given.env);
  fields["resources"].emplace_object()["vcpu"] = sys::to_json(given.cpus);
  fields["resources"].as_object()["memory_mib"] = sys::to_json(given.memory_mib);
  const std::string id = co_await workspace.create(std::move(fields));
  co_return ToolResult{
      fmt::format("Created sandbox {}\n{}", id, describe_network(workspace.grant().network_policy))};
}

Task<ToolResult> list_sandboxes(Workspace& workspace, const json::value& /*arguments*/) {
  const json::value page = co_await workspace.list();
  std::string text;
  for (const json::value& sandbox : page.at("data").as_array()) {
    text += fmt::format("{} {}, created {}", text_of(sandbox, "id"), text_of(sandbox, "state"),
                        text_of(sandbox, "created_at"));
    if (const std::string name = text_of(sandbox, "name"); !name.empty())
      text += ", named " + sys::quote(name, 64);
    if (const std::string parent = text_of(sandbox, "parent_id"); !parent.empty())
      text += ", forked from " + parent;
    text += '\n';
  }
  if (!text_of(page, "next_cursor").empty()) text += "[Older ones are left out. Delete some to see them.]";
  if (text.empty()) text = "You have no sandboxes.";
  co_return ToolResult{text};
}

Task<ToolResult> delete_sandbox(Workspace& workspace, const json::value& arguments) {
  const auto given = sys::from_json<SandboxArguments>(arguments);
  co_await workspace.remove(given.sandbox_id);
  co_return ToolResult{fmt::format("Deleted sandbox {} and its checkpoints.", given.sandbox_id)};
}

Task<ToolResult> fork_sandbox(Workspace& workspace, const json::value& arguments) {
  const auto given = sys::from_json<SandboxArguments>(arguments);
  require_range("count", given.count, 1, kMostForks);
  const std::string path = co_await workspace.reach(given.sandbox_id);
  json::value body;
  body.emplace_object()["count"] = given.count;
  body.as_object()["name"] = sys::to_json(given.name);
  json::value forked;
  // It goes on in any case, and a client that is leaving must find the children to delete them.
  NativeClient& api = workspace.api();
  co_await sys::shield(operate_into(api, api.request("POST", path + ":fork", body), forked));
  ToolResult result;
  for (const json::value& child : forked.at("results").as_array()) {
    const std::string failure = text_of(field_of(child, "error"), "message");
    result.is_error = result.is_error || !failure.empty();
    result.text += failure.empty() ? fmt::format("Created sandbox {}\n", text_of(child, "sandbox_id"))
                                   : fmt::format("One copy failed: {}\n", as_text(failure));
  }
  co_return result;
}

Task<ToolResult> checkpoint_sandbox(Workspace& workspace, const json::value& arguments) {
  const auto given = sys::from_json<SandboxArguments>(arguments);
  if (given.note.size() > kMostNoteBytes)
    throw Error(ErrorKind::invalid, "`note` may have at most {} bytes", kMostNoteBytes);
  std::string id;
  co_await sys::shield(checkpoint_into(workspace, given, id));  // As for a fork.
  co_return ToolResult{"Saved checkpoint " + id};
}

Task<ToolResult> list_checkpoints(Workspace& workspace, const json::value& arguments) {
  const auto given = sys::from_json<SandboxArguments>(arguments);
  const std::vector<Workspace::Checkpoint> saved = co_await workspace.checkpoints(given.sandbox_id);
  std::string text = saved.empty() ? "This sandbox has no checkpoints." : "";
  for (std::size_t i = 0; i < std::min(saved.size(), kMostCheckpointsShown); ++i) {
    const auto& [id, note, created_at] = saved[i];
    text += fmt::format("{} saved {}{}\n", id, created_at, note.empty() ? "" : ", " + sys::quote(note));
  }
  if (saved.size() > kMostCheckpointsShown)
    text += fmt::format("[{} older ones are left out.]", saved.size() - kMostCheckpointsShown);
  co_return ToolResult{text};
}

Task<ToolResult> rollback_sandbox(Workspace& workspace, const json::value& arguments) {
  const auto given = sys::from_json<SandboxArguments>(arguments);
  const std::vector<Workspace::Checkpoint> saved = co_await workspace.checkpoints(given.sandbox_id);
  if (std::ranges::find(saved, given.checkpoint_id, &Workspace::Checkpoint::id) == saved.end()) {
    throw Error(ErrorKind::not_found, "this sandbox has no checkpoint {} (list_checkpoints shows its own)",
                sys::quote(given.checkpoint_id));
  }
  json::value body;
  body.emplace_object()["snapshot_name"] = given.checkpoint_id;
  NativeClient& api = workspace.api();
  co_await api.operate(api.request("POST", "/v1/sandboxes/" + given.sandbox_id + ":rollback", body));
  co_return ToolResult{
      fmt::format("Sandbox {} is back at checkpoint {}", given.sandbox_id, given.checkpoint_id)};
}

}  // namespace paddock::api::mcp
