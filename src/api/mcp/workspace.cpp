#include "api/mcp/workspace.h"

#include "sys/crypto.h"
#include "sys/ids.h"
#include "sys/log.h"
#include "sys/text.h"

namespace paddock::api::mcp {

namespace {

constexpr std::string_view kMarkKey = "mcp_workspace";
// The policy's revision when the sandbox was made. Metadata alone would not do: it stays when the operator
// widens the policy, and goes to a fork that is given other secrets.
constexpr std::string_view kRevisionKey = "mcp_network";
constexpr std::size_t kMostListed = 100;

// Keyed, since a policy may hold secrets and any viewer reads metadata.
std::string mark_of(const Access& access, const Grant& grant) {
  const json::array parts{grant.template_ref, grant.network_policy, grant.workspace};
  return "mcp-" + sys::to_hex(sys::hmac_sha256(access.api_key, json::serialize(parts))).substr(0, 24);
}

json::value idle_policy_of(const Grant& grant) {
  json::value policy = sys::parse_json(R"({"wake": {"on": ["access"]},
      "condition_sets": {"access_idle": {"kind": "inactivity", "activity_source": "access"}},
      "stages": [{"condition_set": "access_idle", "at": "30m", "action": "suspend"},
                 {"condition_set": "access_idle", "at": "24h", "action": "delete"}]})");
  // The last stage is for a client that was killed before it could clear up.
  if (!grant.is_temporary) policy.at("stages").as_array().pop_back();
  return policy;
}

}  // namespace

Workspace::Workspace(const Access& access, Grant grant)
    : api_(access), grant_(std::move(grant)), mark_(mark_of(access, grant_)) {}

Task<std::string> Workspace::create(json::object fields) {
  fields["template"] = grant_.template_ref;
  fields["network_policy"] = grant_.network_policy;
  fields["auto_lifecycle"] = idle_policy_of(grant_);
  fields["metadata"].emplace_object()[kMarkKey] = mark_;
  json::value accepted;
  co_await sys::on_failure(start_and_seal(std::move(fields), accepted), discard(accepted));
  co_return text_of(accepted, "sandbox_id");
}

Task<> Workspace::ask_to_create(json::object fields, json::value& accepted) {
  const json::value body = std::move(fields);
  accepted = co_await api_.send(api_.request("POST", "/v1/sandboxes", body));
}

Task<> Workspace::start_and_seal(json::object fields, json::value& accepted) {
  // Without the answer there would be a sandbox, and no id to delete it by.
  co_await sys::shield(ask_to_create(std::move(fields), accepted));
  const std::string path = "/v1/sandboxes/" + text_of(accepted, "sandbox_id");
  const std::string revision = co_await network_revision(path);
  co_await api_.finish(accepted);
  json::value update;
  update.emplace_object()["metadata"] = json::object{{kMarkKey, mark_}, {kRevisionKey, revision}};
  co_await api_.operate(api_.request("PATCH", path, update));
}

Task<> Workspace::discard(const json::value& accepted) {
  const std::string id = text_of(accepted, "sandbox_id");
  try {
    if (!id.empty()) co_await api_.send(api_.request("DELETE", "/v1/sandboxes/" + id));
  } catch (const Error& error) {
    log::warning("cannot delete the unfinished sandbox {}: {}", id, error.what());
  }
}

Task<std::string> Workspace::network_revision(std::string path) {
  const http::Response answer = co_await api_.exchange(api_.request("GET", path + "/network-policy"));
  std::string revision(answer.headers.find("etag").value_or(""));
  // A proxy that compresses makes the tag a weak one.
  if (revision.starts_with("W/")) revision.erase(0, 2);
  std::erase(revision, '"');
  if (revision.empty()) throw Error(ErrorKind::protocol, "the server gave the network policy no ETag");
  co_return revision;
}

Task<std::string> Workspace::reach(std::string sandbox_id) {
  const std::string path = "/v1/sandboxes/" + sandbox_id;
  json::value sandbox;
  try {
    if (sys::is_id(sandbox_id, "sbx_")) sandbox = co_await api_.get(path);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found) throw;
  }
  const json::value& metadata = field_of(sandbox, "metadata");
  if (text_of(metadata, kMarkKey) != mark_) {
    throw Error(ErrorKind::not_found,
                "you have no sandbox {} (list_sandboxes shows yours, and create_sandbox makes one)",
                sys::quote(sandbox_id));
  }
  const std::string revision = co_await network_revision(path);
  if (text_of(metadata, kRevisionKey) != revision) {
    throw Error(ErrorKind::forbidden,
                "sandbox {} is out of your reach: it is still being made, or the operator has given it "
                "another network policy",
                sandbox_id);
  }
  co_return path;
}

Task<json::value> Workspace::list() {
  return api_.get(fmt::format("/v1/sandboxes?limit={}&metadata.{}={}", kMostListed, kMarkKey, mark_));
}

Task<> Workspace::remove(std::string sandbox_id) {
  const std::vector<Checkpoint> saved = co_await checkpoints(sandbox_id);
  // These go first, since nothing would lead to them afterwards.
  for (const Checkpoint& checkpoint : saved)
    co_await api_.send(api_.request("DELETE", "/v1/snapshots/" + checkpoint.id));
  co_await api_.operate(api_.request("DELETE", "/v1/sandboxes/" + sandbox_id));
}

Task<> Workspace::remove_unless_taken(std::string sandbox_id, std::size_t& removed) {
  try {
    co_await remove(std::move(sandbox_id));
    ++removed;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::forbidden && error.kind() != ErrorKind::not_found) throw;
  }
}

Task<> Workspace::remove_all() {
  for (bool more = true; more;) {
    const json::value page = co_await list();
    std::size_t removed = 0;
    std::vector<Task<>> removals;  // All at once, as clients wait only seconds before they kill.
    for (const json::value& sandbox : page.at("data").as_array())
      removals.push_back(remove_unless_taken(text_of(sandbox, "id"), removed));
    co_await sys::together(std::move(removals));
    more = removed > 0 && !text_of(page, "next_cursor").empty();
  }
}

Task<std::string> Workspace::checkpoint(std::string sandbox_id, std::string note) {
  const std::string path = co_await reach(std::move(sandbox_id));
  json::value body;
  body.emplace_object()["label"] = note.empty() ? mark_ : mark_ + " " + note;
  const json::value result = co_await api_.operate(api_.request("POST", path + ":checkpoint", body));
  co_return text_of(field_of(result, "controller_response"), "snapshot_id");
}

Task<std::vector<Workspace::Checkpoint>> Workspace::checkpoints(std::string sandbox_id) {
  const std::string path = co_await reach(std::move(sandbox_id));
  std::vector<Checkpoint> found;
  for (std::string query = "?limit=200";;) {
    const json::value page = co_await api_.get(fmt::format("{}/snapshots{}", path, query));
    for (const json::value& snapshot : page.at("data").as_array()) {
      const std::string label = text_of(snapshot, "label");
      if (!label.starts_with(mark_)) continue;
      found.push_back({text_of(snapshot, "id"), std::string(sys::trim(label.substr(mark_.size()))),
                       text_of(snapshot, "created_at")});
    }
    const std::string cursor = text_of(page, "next_cursor");
    if (cursor.empty()) co_return found;
    query = "?limit=200&cursor=" + http::encode_for_url(cursor);
  }
}

}  // namespace paddock::api::mcp
