#include "store/schema.h"

#include "sys/text.h"

namespace paddock::store {
namespace {

// Entry i takes version i to i + 1. A released entry never changes. Times are microseconds since 1970,
// and a `body` is the record's JSON.
constexpr std::array<std::string_view, 4> kMigrations{R"(
  CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

  CREATE TABLE api_keys (id TEXT PRIMARY KEY, tenant TEXT NOT NULL, hash TEXT NOT NULL UNIQUE);

  CREATE TABLE sandboxes (id TEXT PRIMARY KEY, tenant TEXT NOT NULL, created_at BIGINT NOT NULL,
                          state TEXT NOT NULL, body TEXT NOT NULL);
  CREATE INDEX sandboxes_by_age ON sandboxes (tenant, created_at, id);

  CREATE TABLE operations (id TEXT PRIMARY KEY, tenant TEXT NOT NULL, completed_at BIGINT, body TEXT NOT NULL);
  CREATE INDEX operations_by_completion ON operations (completed_at);

  CREATE TABLE sessions (id TEXT PRIMARY KEY, tenant TEXT NOT NULL, sandbox_id TEXT NOT NULL, pending TEXT,
                         token_hash TEXT NOT NULL, token_expires_at BIGINT NOT NULL, created_at BIGINT NOT NULL,
                         updated_at BIGINT NOT NULL, expires_at BIGINT NOT NULL);
  CREATE INDEX sessions_by_sandbox ON sessions (sandbox_id);
  CREATE INDEX sessions_by_expiry ON sessions (expires_at);

  CREATE TABLE idempotency_keys (tenant TEXT NOT NULL, scope TEXT NOT NULL, key TEXT NOT NULL,
                                 fingerprint TEXT NOT NULL, result_id TEXT NOT NULL, expires_at BIGINT NOT NULL,
                                 PRIMARY KEY (tenant, scope, key));
  CREATE INDEX idempotency_keys_by_expiry ON idempotency_keys (expires_at))",
                                                      R"(
  CREATE TABLE secrets (tenant TEXT NOT NULL, name TEXT NOT NULL, is_reference BIGINT NOT NULL, arn TEXT,
                        body TEXT NOT NULL, PRIMARY KEY (tenant, name));
  CREATE INDEX secrets_by_arn ON secrets (tenant, arn);
  CREATE TABLE egress_log (seq BIGINT PRIMARY KEY, tenant TEXT NOT NULL, sandbox_id TEXT NOT NULL,
                           verdict TEXT NOT NULL, body TEXT NOT NULL);
  CREATE INDEX egress_log_by_tenant ON egress_log (tenant, seq);
  CREATE INDEX egress_log_by_sandbox ON egress_log (tenant, sandbox_id, seq);
  CREATE INDEX egress_log_by_verdict ON egress_log (tenant, verdict, seq);
  CREATE INDEX egress_log_by_both ON egress_log (tenant, sandbox_id, verdict, seq))",
                                                      R"(
  ALTER TABLE sandboxes ADD COLUMN needs TEXT;
  CREATE TABLE snapshots (id TEXT PRIMARY KEY, tenant TEXT NOT NULL, sandbox_id TEXT, created_at BIGINT NOT NULL,
                          retention TEXT NOT NULL, label TEXT, needs TEXT NOT NULL, body TEXT NOT NULL);
  CREATE INDEX snapshots_by_tenant ON snapshots (tenant, created_at, id);
  CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox_id, tenant, created_at, id);
  CREATE INDEX snapshots_by_age ON snapshots (created_at);
  CREATE TABLE events (sandbox_id TEXT NOT NULL, position BIGINT NOT NULL, tenant TEXT NOT NULL,
                       operation_id TEXT, sequence BIGINT NOT NULL, body TEXT NOT NULL);
  CREATE INDEX events_by_sandbox ON events (sandbox_id, position);
  CREATE INDEX events_by_age ON events (position))",
                                                      R"(
  ALTER TABLE sessions ADD COLUMN target TEXT;
  ALTER TABLE sessions ADD COLUMN revoked_at BIGINT;
  CREATE TABLE ports (sandbox_id TEXT NOT NULL, port BIGINT NOT NULL, body TEXT NOT NULL,
                      PRIMARY KEY (sandbox_id, port));
  CREATE TABLE tenants (name TEXT PRIMARY KEY, body TEXT NOT NULL);
  -- Its one key was the operator's, which a file gives at each start.
  DROP TABLE api_keys;
  CREATE TABLE api_keys (id TEXT PRIMARY KEY, tenant TEXT NOT NULL, body TEXT NOT NULL);
  CREATE TABLE audit (seq BIGINT PRIMARY KEY, tenant TEXT, key_id TEXT, request_id TEXT NOT NULL,
                      status BIGINT NOT NULL, targets TEXT NOT NULL, body TEXT NOT NULL);
  CREATE INDEX audit_by_tenant ON audit (tenant, seq);
  -- A volume that is being deleted has no name, so that another can have it.
  CREATE TABLE volumes (id TEXT PRIMARY KEY, tenant TEXT NOT NULL, name TEXT, state TEXT NOT NULL,
                        size_mib BIGINT NOT NULL, body TEXT NOT NULL, UNIQUE (tenant, name));
  CREATE INDEX volumes_by_tenant ON volumes (tenant, id))"};

}  // namespace

Task<> migrate(Database& database) {
  std::vector<Statement> statements{
      {"CREATE TABLE IF NOT EXISTS schema_versions (version BIGINT PRIMARY KEY)", {}}};
  co_await database.commit(std::move(statements), Durability::process);
  Statement latest{"SELECT coalesce(max(version), 0) FROM schema_versions", {}};
  const std::vector<Row> rows = co_await database.query(std::move(latest));

  const std::int64_t found = std::get<std::int64_t>(rows.at(0).at(0));
  if (found > std::ssize(kMigrations)) {
    throw Error(ErrorKind::failed_precondition,
                "the database has version {}, and this Paddock knows only up to {} (upgrade Paddock)", found,
                kMigrations.size());
  }
  for (std::int64_t version = found; version < std::ssize(kMigrations); ++version) {
    statements = {{"INSERT INTO schema_versions VALUES ($1)", {version + 1}}};
    for (const std::string_view sql : sys::split(kMigrations.at(version), ';'))
      statements.push_back({sql, {}});
    co_await database.commit(std::move(statements), Durability::disk);
  }
}

}  // namespace paddock::store
