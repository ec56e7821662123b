#include "store/changes.h"

namespace paddock::store {

Changes& Changes::append(Statement statement) {
  statements_.push_back(std::move(statement));
  return *this;
}

Changes& Changes::put(const model::Sandbox& sandbox) {
  return append(
      {"INSERT INTO sandboxes VALUES ($1, $2, $3, $4, $5, $6) "
       "ON CONFLICT (id) DO UPDATE SET state = $4, body = $5, needs = $6",
       {sandbox.id, sandbox.tenant, column(sandbox.created_at), std::string(sys::name_of(sandbox.state)),
        sys::encode(sandbox), sys::encode(model::needs_of(sandbox))}});
}

Changes& Changes::remove(const model::Sandbox& sandbox) {
  append({"DELETE FROM sessions WHERE sandbox_id = $1", {sandbox.id}});
  append({"DELETE FROM ports WHERE sandbox_id = $1", {sandbox.id}});
  keep_newest_rolling(sandbox, 0);
  return append({"DELETE FROM sandboxes WHERE id = $1", {sandbox.id}});
}

Changes& Changes::put(const model::Operation& operation) {
  return append(
      {"INSERT INTO operations VALUES ($1, $2, $3, $4) "
       "ON CONFLICT (id) DO UPDATE SET completed_at = $3, body = $4",
       {operation.id, operation.tenant, operation.completed_at ? column(*operation.completed_at) : Value(),
        sys::encode(operation)}});
}

// A position is the time, unless that would not come after the last. So they are in the order of their
// commits.
Changes& Changes::add(const std::string& tenant, const std::string& sandbox_id, const model::Event& event) {
  return append(
      {"INSERT INTO events VALUES ($1, coalesce((SELECT max(position) + 1 FROM events "
       "WHERE sandbox_id = $1 AND position >= $2), $2), $3, $4, $5, $6)",
       {sandbox_id, column(event.created_at), tenant, column(event.operation_id), event.sequence,
        sys::encode(event)}});
}

Changes& Changes::retract_end(const model::Operation& operation) {
  return append(
      {"DELETE FROM events WHERE sandbox_id = $1 AND position >= $2 AND operation_id = $3 AND sequence > $4",
       {operation.sandbox_id, column(operation.created_at), operation.id, operation.events}});
}

Changes& Changes::add(const model::Snapshot& snapshot) {
  return append({"INSERT INTO snapshots VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
                 {snapshot.id, snapshot.tenant, column(snapshot.sandbox_id), column(snapshot.created_at),
                  std::string(sys::name_of(snapshot.retention)), column(snapshot.label),
                  sys::encode(model::needs_of(snapshot)), sys::encode(snapshot)}});
}

Changes& Changes::update(const model::Snapshot& snapshot) {
  return append({.sql = "UPDATE snapshots SET retention = $2, label = $3, body = $4 WHERE id = $1",
                 .parameters = {snapshot.id, std::string(sys::name_of(snapshot.retention)),
                                column(snapshot.label), sys::encode(snapshot)},
                 .must_change = true});
}

Changes& Changes::require(const model::Snapshot& snapshot) {
  return append({.sql = "UPDATE snapshots SET needs = needs WHERE id = $1",
                 .parameters = {snapshot.id},
                 .must_change = true});
}

Changes& Changes::remove(const model::Snapshot& snapshot) {
  return append({"DELETE FROM snapshots WHERE id = $1", {snapshot.id}});
}

Changes& Changes::keep_newest_rolling(const model::Sandbox& sandbox, std::int64_t kept) {
  return append(
      {"DELETE FROM snapshots WHERE sandbox_id = $1 AND retention = 'rolling' AND id NOT IN "
       "(SELECT id FROM snapshots WHERE sandbox_id = $1 AND retention = 'rolling' "
       "ORDER BY created_at DESC LIMIT $2)",
       {sandbox.id, kept}});
}

Changes& Changes::remember(const model::IdempotencyKey& key, const std::string& result_id, Time now) {
  if (key.key.empty()) return *this;
  return append(
      {.sql = "INSERT INTO idempotency_keys VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (tenant, scope, key) "
              "DO UPDATE SET fingerprint = $4, result_id = $5, expires_at = $6 "
              "WHERE idempotency_keys.expires_at <= $7",
       .parameters = {key.tenant, key.scope, key.key, key.fingerprint, result_id, column(now + 24h),
                      column(now)},
       .must_change = true});
}

Changes& Changes::add_setting_if_absent(const std::string& name, const std::string& value) {
  return append({"INSERT INTO settings VALUES ($1, $2) ON CONFLICT (name) DO NOTHING", {name, value}});
}

Changes& Changes::put(const model::Secret& secret) {
  return append(
      {"INSERT INTO secrets VALUES ($1, $2, $3, $4, $5) ON CONFLICT (tenant, name) DO UPDATE SET arn = $4, "
       "body = $5",
       {secret.tenant, secret.name, secret.sealed_value ? 0 : 1, secret.arn ? *secret.arn : Value(),
        sys::encode(secret)}});
}

Changes& Changes::remove(const model::Secret& secret) {
  return append({"DELETE FROM secrets WHERE tenant = $1 AND name = $2", {secret.tenant, secret.name}});
}

Changes& Changes::add(const std::string& tenant, const model::EgressEntry& entry) {
  return append(
      {"INSERT INTO egress_log VALUES ($1, $2, $3, $4, $5) ON CONFLICT (seq) DO NOTHING",
       {entry.seq, tenant, entry.sandbox_id, std::string(sys::name_of(entry.verdict)), sys::encode(entry)}});
}

Changes& Changes::trim_egress(const std::string& tenant, const std::string& sandbox_id, std::int64_t kept) {
  for (const std::string verdict : {"allow", "deny", "error", "dropped"}) {
    append(
        {"DELETE FROM egress_log WHERE tenant = $1 AND sandbox_id = $2 AND verdict = $3 AND seq <= (SELECT "
         "seq FROM "
         "egress_log WHERE tenant = $1 AND sandbox_id = $2 AND verdict = $3 ORDER BY seq DESC LIMIT 1 OFFSET "
         "$4)",
         {tenant, sandbox_id, verdict, kept}});
  }
  return *this;
}

Changes& Changes::purge_egress(Time before) {
  return append(
      {"DELETE FROM egress_log WHERE seq IN (SELECT seq FROM egress_log WHERE seq < $1 LIMIT 20000)",
       {column(before)}});
}

Changes& Changes::purge_events(Time before) {
  return append(
      {"DELETE FROM events WHERE position IN (SELECT position FROM events WHERE position < $1 LIMIT 10000)",
       {column(before)}});
}

Changes& Changes::purge_snapshots(Time before) {
  return append(
      {.sql = "DELETE FROM snapshots WHERE id IN (SELECT id FROM snapshots WHERE created_at < $1 LIMIT 2000)",
       .parameters = {column(before)},
       .must_change = true});
}

Changes& Changes::purge(Time now, Time operations_before) {
  append({"DELETE FROM sessions WHERE id IN (SELECT id FROM sessions WHERE expires_at < $1 LIMIT 2000)",
          {column(now)}});
  append(
      {"DELETE FROM idempotency_keys WHERE (tenant, scope, key) IN "
       "(SELECT tenant, scope, key FROM idempotency_keys WHERE expires_at < $1 LIMIT 2000)",
       {column(now)}});
  return append(
      {"DELETE FROM operations WHERE id IN (SELECT id FROM operations WHERE completed_at < $1 LIMIT 2000)",
       {column(operations_before)}});
}

}  // namespace paddock::store
