#include "api/e2b/routes.h"
#include "api/e2b/sandbox_views.h"
#include "api/e2b/snapshot_names.h"

namespace paddock::api::e2b {
namespace {

struct SnapshotOptions {
  std::string name;
  bool memory = true;
};
BOOST_DESCRIBE_STRUCT(SnapshotOptions, (), (name, memory))

json::object snapshot_view(const std::string& id, const std::optional<std::string>& label) {
  json::array names;
  if (label) names.emplace_back(label->substr(0, label->find(':')));
  return {{"snapshotID", label.value_or(id)}, {"names", std::move(names)}};
}

std::string checked_label(const Call& call, const std::string& name) {
  const std::optional<std::string> label = snapshot_label_for(name);
  if (!label || snapshot_id_in(*label)) {
    throw Error(ErrorKind::invalid,
                "{} is no snapshot's name: that is letters, digits, _ and -, perhaps with a tag",
                sys::quote(name));
  }
  const std::string bare = model::template_name_in(*label);
  if (model::built_in_named(bare) || std::ranges::count(call.services.templates.names(call.tenant), bare) > 0)
    throw Error(ErrorKind::conflict, "{} is the name of a template", bare);
  return *label;
}

Task<http::Response> create_snapshot(const Call& call) {
  const auto options = co_await read_as<SnapshotOptions>(call);
  model::Order order{.with_memory = options.memory};
  if (!options.name.empty()) order.label = checked_label(call, options.name);
  const model::Sandbox sandbox = co_await shown_sandbox(call);
  const model::Operation operation =
      co_await act(call, sandbox.id, model::OperationKind::checkpoint_sandbox, order);
  co_return json_response(201, snapshot_view(operation.snapshot_id.value(), order.label));
}

// One whose name has gone to a newer one goes by its id.
Task<json::object> listed_snapshot(const Call& call, const model::Snapshot& snapshot) {
  std::optional<model::Snapshot> newest;
  if (snapshot.label && snapshot_label_for(*snapshot.label) == snapshot.label)
    newest = co_await find_snapshot_named(call, *snapshot.label);
  co_return snapshot_view(snapshot.id, newest && newest->id == snapshot.id ? snapshot.label : std::nullopt);
}

Task<http::Response> list_snapshots(const Call& call) {
  const std::optional<std::string> name = call.query("name");
  const std::optional<std::string> sandbox = call.query("sandboxID");
  const Paging paging =
      paging_of(call, fmt::format("E2B snapshots\n{}\n{}", name.value_or(""), sandbox.value_or("")));
  store::SnapshotQuery query =
      name ? snapshots_named(call, *name) : store::SnapshotQuery{.tenant = call.tenant};
  if (sandbox) query.sandbox_id = model::parse_sandbox_id(*sandbox).value_or("");
  query.after = sys::decode<store::Position>(paging.position().value_or("{}"));
  query.limit = static_cast<std::int64_t>(paging.limit());
  control::Page<model::Snapshot> page;
  if (name && snapshot_id_in(*name)) {
    const std::optional<model::Snapshot> snapshot = co_await find_snapshot_named(call, *name);
    if (snapshot && (!sandbox || snapshot->sandbox_id == query.sandbox_id)) page.records.push_back(*snapshot);
  } else {
    page = co_await call.services.snapshots.list(query);
  }
  json::array items;
  for (const model::Snapshot& snapshot : page.records)
    items.push_back(co_await listed_snapshot(call, snapshot));
  co_return page_response(paging, std::move(items), position_after(page));
}

}  // namespace

std::span<const Route> snapshot_routes() {
  static constexpr auto kRoutes = std::to_array<Route>({
      {"POST", "/sandboxes/{sandbox_id}/snapshots", Credential::api_key, create_snapshot},
      {"GET", "/snapshots", Credential::api_key, list_snapshots},
  });
  return kRoutes;
}

}  // namespace paddock::api::e2b
