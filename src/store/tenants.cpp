#include "store/tenants.h"

#include "store/select.h"

namespace paddock::store {
namespace {

AuditRow audit_row_from(const Row& row) {
  const auto* body = std::get_if<std::string>(&row.at(1));
  return {std::get<std::int64_t>(row.at(0)), body != nullptr ? std::optional(*body) : std::nullopt};
}

// The column `targets` is a row of these. JSON has no line break, so none is a part of another.
std::string as_target(const std::string& value) { return "\n" + json::serialize(value) + "\n"; }

}  // namespace

Task<std::vector<model::Tenant>> all_tenants(Store& store) {
  return select_all(store.database(), from_body<model::Tenant>, {"SELECT body FROM tenants", {}});
}

void put_tenant(Changes& changes, const model::Tenant& tenant) {
  changes.append({"INSERT INTO tenants VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET body = $2",
                  {tenant.name, sys::encode(tenant)}});
}

void remove_tenant(Changes& changes, const std::string& name) {
  for (const std::string_view sql :
       {"DELETE FROM tenants WHERE name = $1", "DELETE FROM api_keys WHERE tenant = $1",
        "DELETE FROM operations WHERE tenant = $1", "DELETE FROM events WHERE tenant = $1",
        "DELETE FROM egress_log WHERE tenant = $1", "DELETE FROM idempotency_keys WHERE tenant = $1",
        "DELETE FROM pool_rules WHERE tenant = $1", "DELETE FROM builds WHERE tenant = $1",
        "DELETE FROM stages WHERE tenant = $1"}) {
    changes.append({sql, {name}});
  }
}

Task<std::vector<model::ApiKey>> all_keys(Store& store) {
  return select_all(store.database(), from_body<model::ApiKey>, {"SELECT body FROM api_keys", {}});
}

void put_key(Changes& changes, const model::ApiKey& key) {
  changes.append({.sql = "INSERT INTO api_keys SELECT $1, $2, $3 FROM tenants WHERE name = $2 "
                         "ON CONFLICT (id) DO UPDATE SET body = $3",
                  .parameters = {key.id, key.tenant, sys::encode(key)},
                  .must_change = true});
}

void remove_key(Changes& changes, const std::string& id) {
  changes.append({"DELETE FROM api_keys WHERE id = $1", {id}});
}

Task<std::vector<std::string>> snapshot_ids_of(Store& store, const std::string& tenant) {
  return select_all(store.database(), first_text, {"SELECT id FROM snapshots WHERE tenant = $1", {tenant}});
}

Task<std::vector<std::string>> secret_names_of(Store& store, const std::string& tenant) {
  return select_all(store.database(), first_text,
                    {"SELECT name FROM secrets WHERE tenant = $1 ORDER BY name", {tenant}});
}

Task<std::vector<AuditRow>> scan_audit(Store& store, const AuditQuery& query, std::int64_t count) {
  // One for each index.
  Statement statement{
      "SELECT seq, CASE WHEN ($4 IS NULL OR key_id = $4) AND ($5 IS NULL OR request_id = $5) AND status >= "
      "$6 "
      "AND ($7 IS NULL OR replace(targets, $7, '') <> targets) THEN body END FROM audit "
      "WHERE seq >= $1 AND seq < $2 ORDER BY seq DESC LIMIT $3",
      {column(query.since), query.before, count, column(query.key_id), column(query.request_id),
       std::int64_t{query.only_refused ? 400 : 0}, query.target ? Value(as_target(*query.target)) : Value()}};
  if (query.tenant) {
    statement.sql =
        "SELECT seq, CASE WHEN ($4 IS NULL OR key_id = $4) AND ($5 IS NULL OR request_id = $5) AND status >= "
        "$6 "
        "AND ($7 IS NULL OR replace(targets, $7, '') <> targets) THEN body END FROM audit "
        "WHERE tenant = $8 AND seq >= $1 AND seq < $2 ORDER BY seq DESC LIMIT $3";
    statement.parameters.emplace_back(*query.tenant);
  }
  return select_all(store.database(), audit_row_from, std::move(statement));
}

Task<std::int64_t> last_audit_seq(Store& store) {
  Statement statement{"SELECT coalesce(max(seq), 0) FROM audit", {}};
  const std::vector<Row> rows = co_await store.database().query(std::move(statement));
  co_return std::get<std::int64_t>(rows.at(0).at(0));
}

void add_audit_entry(Changes& changes, const model::AuditEntry& entry) {
  std::string targets;
  for (const auto& [name, value] : entry.targets) targets += as_target(value);
  changes.append({"INSERT INTO audit VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (seq) DO NOTHING",
                  {entry.seq, column(entry.tenant), column(entry.key_id), entry.request_id,
                   std::int64_t{entry.status}, std::move(targets), sys::encode(entry)}});
}

void purge_audit(Changes& changes, Time before) {
  changes.append({.sql = "DELETE FROM audit WHERE seq IN (SELECT seq FROM audit WHERE seq < $1 LIMIT 2000)",
                  .parameters = {column(before)},
                  .must_change = true});
}

}  // namespace paddock::store
