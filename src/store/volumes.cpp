#include "store/volumes.h"

#include "store/select.h"

namespace paddock::store {
namespace {

// The sandboxes' own records say what is mounted, so a fork's children count with no table to keep in step.
// Users' text cannot match: its quotes are escaped, and the keys of their maps are sorted.
std::string mount_pattern(const model::Volume& volume) {
  return fmt::format(R"(%"volume":"{}","path":%)", volume.id);
}

}  // namespace

void add_unready(Changes& changes, const model::Volume& volume) {
  changes.append(
      {.sql = "INSERT INTO volumes VALUES ($1, $2, $3, 'creating', $4, $5) ON CONFLICT DO NOTHING",
       .parameters = {volume.id, volume.tenant, column(volume.name), volume.size_mib, sys::encode(volume)},
       .must_change = true});
}

void mark_ready(Changes& changes, const model::Volume& volume) {
  changes.append({"UPDATE volumes SET state = 'ready' WHERE id = $1", {volume.id}});
}

void require_ready(Changes& changes, const model::Volume& volume) {
  changes.append({.sql = "UPDATE volumes SET state = state WHERE id = $1 AND state = 'ready'",
                  .parameters = {volume.id},
                  .must_change = true});
}

void mark_deleting(Changes& changes, const model::Volume& volume) {
  require_ready(changes, volume);  // It waits for a create that has the row, so the next statement sees that.
  changes.append({.sql = "UPDATE volumes SET state = 'deleting', name = NULL WHERE id = $1 AND NOT EXISTS "
                         "(SELECT 1 FROM sandboxes WHERE tenant = $2 AND body LIKE $3)",
                  .parameters = {volume.id, volume.tenant, mount_pattern(volume)},
                  .must_change = true});
}

void remove_volume(Changes& changes, const model::Volume& volume) {
  changes.append({"DELETE FROM volumes WHERE id = $1", {volume.id}});
}

Task<std::optional<model::Volume>> find_volume(Store& store, const std::string& tenant,
                                               const std::string& id_or_name) {
  return select_one(
      store.database(), from_body<model::Volume>,
      {"SELECT body FROM volumes WHERE tenant = $1 AND (id = $2 OR name = $2) AND state = 'ready'",
       {tenant, id_or_name}});
}

Task<std::vector<model::Volume>> list_volumes(Store& store, const std::string& tenant,
                                              const std::string& after_id, std::int64_t limit) {
  return select_all(
      store.database(), from_body<model::Volume>,
      {"SELECT body FROM volumes WHERE tenant = $1 AND id > $2 AND state = 'ready' ORDER BY id LIMIT $3",
       {tenant, after_id, limit}});
}

Task<std::vector<model::Volume>> unready_volumes(Store& store) {
  return select_all(store.database(), from_body<model::Volume>,
                    {"SELECT body FROM volumes WHERE state <> 'ready'", {}});
}

Task<std::vector<std::string>> sandboxes_mounting(Store& store, const model::Volume& volume,
                                                  std::int64_t limit) {
  return select_all(store.database(), first_text,
                    {"SELECT id FROM sandboxes WHERE tenant = $1 AND body LIKE $2 ORDER BY id LIMIT $3",
                     {volume.tenant, mount_pattern(volume), limit}});
}

Task<std::int64_t> total_volume_mib(Store& store, const std::string& tenant) {
  Statement statement{
      "SELECT CAST(coalesce(sum(size_mib), 0) AS BIGINT) FROM volumes WHERE tenant = $1 AND state <> "
      "'deleting'",
      {tenant}};
  const std::vector<Row> rows = co_await store.database().query(std::move(statement));
  co_return std::get<std::int64_t>(rows.at(0).at(0));
}

}  // namespace paddock::store
