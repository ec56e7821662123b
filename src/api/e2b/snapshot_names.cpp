#include "api/e2b/snapshot_names.h"

#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::api::e2b {

std::optional<std::string> snapshot_label_for(std::string_view name) {
  name.remove_prefix(name.find('/') + 1);
  const std::vector<std::string_view> parts = sys::split(name, ':');
  const std::string_view tag = parts.size() > 1 ? parts[1] : "default";
  if (parts.size() > 2 || parts[0].empty() || tag.empty() || name.size() > 200 ||
      !sys::is_word(parts[0], "_-") || !sys::is_word(tag, "._-"))
    return std::nullopt;
  return sys::to_lower(fmt::format("{}:{}", parts[0], tag));
}

std::optional<std::string> snapshot_id_in(std::string_view name) {
  name = name.substr(0, name.find(':'));
  return sys::is_id(name, "snap_") ? std::optional(sys::to_lower(name)) : std::nullopt;
}

store::SnapshotQuery snapshots_named(const Call& call, std::string_view name) {
  // No label is empty.
  store::SnapshotQuery query{
      .tenant = call.tenant, .label = snapshot_label_for(name).value_or(""), .limit = 100};
  if (!query.label->empty() && name.find(':') == std::string_view::npos) {
    query.label_prefix = query.label->substr(0, query.label->find(':') + 1);
    query.label.reset();
  }
  return query;
}

Task<std::optional<model::Snapshot>> find_snapshot_named(const Call& call, std::string name) {
  if (const std::optional<std::string> id = snapshot_id_in(name))
    co_return co_await call.services.store.find_snapshot(call.tenant, *id);
  const store::SnapshotQuery query{
      .tenant = call.tenant, .label = snapshot_label_for(name).value_or(""), .limit = 1};
  const control::Page<model::Snapshot> page = co_await call.services.snapshots.list(query);
  co_return page.records.empty() ? std::nullopt : std::optional(page.records[0]);
}

Task<bool> remove_snapshots_named(const Call& call, std::string name) {
  if (snapshot_id_in(name)) {
    const std::optional<model::Snapshot> snapshot = co_await find_snapshot_named(call, name);
    if (snapshot) co_await call.services.snapshots.remove(call.tenant, snapshot->id);
    co_return snapshot.has_value();
  }
  for (bool removed = false;; removed = true) {
    control::Page<model::Snapshot> page = co_await call.services.snapshots.list(snapshots_named(call, name));
    if (page.records.empty()) co_return removed;
    // The oldest first, so that the name never comes to mean an earlier one.
    std::ranges::reverse(page.records);
    for (const model::Snapshot& snapshot : page.records)
      co_await call.services.snapshots.remove(call.tenant, snapshot.id);
  }
}

}  // namespace paddock::api::e2b
