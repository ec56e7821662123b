#include "store/store.h"

namespace paddock::store {
namespace {

Value column(Time time) { return time.time_since_epoch().count(); }
Value column(const std::optional<std::string>& text) { return text ? Value(*text) : Value(); }

Time time_of(const Value& value) { return Time(Time::duration(std::get<std::int64_t>(value))); }
const std::string& text_of(const Value& value) { return std::get<std::string>(value); }

std::string first_text(const Row& row) { return text_of(row.at(0)); }

template <class Record>
Record from_body(const Row& row) {
  return sys::decode<Record>(text_of(row.at(0)));
}

model::Session session_from(const Row& row) {
  model::Session session{.id = text_of(row.at(0)),
                         .tenant = text_of(row.at(1)),
                         .sandbox_id = text_of(row.at(2)),
                         .pending = std::nullopt,
                         .token_hash = text_of(row.at(4)),
                         .token_expires_at = time_of(row.at(5)),
                         .created_at = time_of(row.at(6)),
                         .updated_at = time_of(row.at(7)),
                         .expires_at = time_of(row.at(8))};
  if (const auto* pending = std::get_if<std::string>(&row.at(3)))
    session.pending = sys::decode<model::Command>(*pending);
  return session;
}

model::Event event_from(const Row& row) {
  auto event = from_body<model::Event>(row);
  event.position = std::get<std::int64_t>(row.at(1));
  return event;
}

RememberedRequest request_from(const Row& row) { return {text_of(row.at(0)), text_of(row.at(1))}; }

template <class Record>
Task<std::vector<Record>> select_all(Database& database, Record (*convert)(const Row&), Statement statement) {
  const std::vector<Row> rows = co_await database.query(std::move(statement));
  std::vector<Record> records;
  records.reserve(rows.size());
  for (const Row& row : rows) records.push_back(convert(row));
  co_return records;
}

template <class Record>
Task<std::optional<Record>> select_one(Database& database, Record (*convert)(const Row&),
                                       Statement statement) {
  const std::vector<Row> rows = co_await database.query(std::move(statement));
  if (rows.empty()) co_return std::nullopt;
  co_return convert(rows[0]);
}

}  // namespace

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

Changes& Changes::add(const model::Session& session) {
  return append(
      {.sql = "INSERT INTO sessions SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9 FROM sandboxes "
              "WHERE id = $3 AND tenant = $2 AND state <> 'deleting'",
       .parameters = {session.id, session.tenant, session.sandbox_id, sys::encode(session.pending),
                      session.token_hash, column(session.token_expires_at), column(session.created_at),
                      column(session.updated_at), column(session.expires_at)},
       .must_change = true});
}

Changes& Changes::put_token(const model::Session& session) {
  return append(
      {"UPDATE sessions SET token_hash = $2, token_expires_at = $3, updated_at = $4 WHERE id = $1",
       {session.id, session.token_hash, column(session.token_expires_at), column(session.updated_at)}});
}

Changes& Changes::mark_started(const model::Session& session) {
  return append({"UPDATE sessions SET pending = NULL WHERE id = $1", {session.id}});
}

Changes& Changes::remember(const model::IdempotencyKey& key, const std::string& result_id, Time now) {
  return append(
      {.sql = "INSERT INTO idempotency_keys VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (tenant, scope, key) "
              "DO UPDATE SET fingerprint = $4, result_id = $5, expires_at = $6 "
              "WHERE idempotency_keys.expires_at <= $7",
       .parameters = {key.tenant, key.scope, key.key, key.fingerprint, result_id, column(now + 24h),
                      column(now)},
       .must_change = true});
}

Changes& Changes::put_api_key(const std::string& id, const std::string& tenant, const std::string& hash) {
  return append({"INSERT INTO api_keys VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET hash = $3",
                 {id, tenant, hash}});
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

Task<bool> Store::try_commit(Changes changes, Durability durability) {
  return database_.commit(std::move(changes.statements_), durability);
}

Task<> Store::commit(Changes changes, Durability durability) {
  const bool committed = co_await try_commit(std::move(changes), durability);
  if (!committed) throw Error(ErrorKind::busy, "another request changed the same record meanwhile");
}

Task<std::optional<model::Sandbox>> Store::find_sandbox(const std::string& tenant, const std::string& id) {
  return select_one(database_, from_body<model::Sandbox>,
                    {"SELECT body FROM sandboxes WHERE id = $2 AND tenant = $1", {tenant, id}});
}

Task<std::vector<model::Sandbox>> Store::list_sandboxes(const std::string& tenant, const Position& after,
                                                        std::int64_t limit) {
  return select_all(database_, from_body<model::Sandbox>,
                    {"SELECT body FROM sandboxes WHERE tenant = $1 AND (created_at, id) < ($2, $3) "
                     "ORDER BY created_at DESC, id DESC LIMIT $4",
                     {tenant, column(after.created_at), after.id, limit}});
}

Task<std::vector<model::Sandbox>> Store::all_sandboxes() {
  return select_all(database_, from_body<model::Sandbox>, {"SELECT body FROM sandboxes", {}});
}

Task<std::optional<model::Operation>> Store::find_operation(const std::string& tenant,
                                                            const std::string& id) {
  return select_one(database_, from_body<model::Operation>,
                    {"SELECT body FROM operations WHERE id = $2 AND tenant = $1", {tenant, id}});
}

Task<std::vector<model::Operation>> Store::unfinished_operations() {
  Statement statement{"SELECT body FROM operations WHERE completed_at IS NULL", {}};
  auto operations = co_await select_all(database_, from_body<model::Operation>, std::move(statement));
  std::ranges::sort(operations, {}, &model::Operation::created_at);
  co_return operations;
}

Task<std::vector<model::Event>> Store::list_events(const EventQuery& query) {
  return select_all(
      database_, event_from,
      {"SELECT body, position FROM events WHERE sandbox_id = $2 AND position > $3 AND tenant = $1 "
       "AND ($4 IS NULL OR operation_id = $4) AND sequence > $5 ORDER BY position LIMIT $6",
       {query.tenant, query.sandbox_id, query.after_position, column(query.operation_id),
        query.after_sequence, query.limit}});
}

Task<std::optional<model::Snapshot>> Store::find_snapshot(const std::string& tenant, const std::string& id) {
  return select_one(database_, from_body<model::Snapshot>,
                    {"SELECT body FROM snapshots WHERE id = $2 AND tenant = $1", {tenant, id}});
}

Task<std::vector<model::Snapshot>> Store::list_snapshots(const SnapshotQuery& query) {
  // One for each index.
  Statement statement{
      "SELECT body FROM snapshots WHERE tenant = $1 AND (created_at, id) < ($2, $3) "
      "AND ($4 IS NULL OR label = $4) ORDER BY created_at DESC, id DESC LIMIT $5",
      {query.tenant, column(query.after.created_at), query.after.id, column(query.label), query.limit}};
  if (query.sandbox_id) {
    statement.sql =
        "SELECT body FROM snapshots WHERE tenant = $1 AND (created_at, id) < ($2, $3) "
        "AND ($4 IS NULL OR label = $4) AND sandbox_id = $6 ORDER BY created_at DESC, id DESC LIMIT $5";
    statement.parameters.emplace_back(*query.sandbox_id);
  }
  return select_all(database_, from_body<model::Snapshot>, std::move(statement));
}

Task<std::vector<model::Needs>> Store::all_needs() {
  return select_all(
      database_, from_body<model::Needs>,
      {"SELECT needs FROM sandboxes WHERE needs IS NOT NULL UNION SELECT needs FROM snapshots", {}});
}

Task<std::optional<model::Session>> Store::find_session(const std::string& id, Time now) {
  return select_one(
      database_, session_from,
      {"SELECT id, tenant, sandbox_id, pending, token_hash, token_expires_at, created_at, updated_at, "
       "expires_at FROM sessions WHERE id = $1 AND expires_at > $2",
       {id, column(now)}});
}

Task<std::optional<RememberedRequest>> Store::find_request(const model::IdempotencyKey& key, Time now) {
  return select_one(database_, request_from,
                    {"SELECT fingerprint, result_id FROM idempotency_keys "
                     "WHERE tenant = $1 AND scope = $2 AND key = $3 AND expires_at > $4",
                     {key.tenant, key.scope, key.key, column(now)}});
}

Task<std::optional<std::string>> Store::tenant_of_api_key(const std::string& hash) {
  return select_one(database_, first_text, {"SELECT tenant FROM api_keys WHERE hash = $1", {hash}});
}

Task<std::optional<std::string>> Store::find_setting(const std::string& name) {
  return select_one(database_, first_text, {"SELECT value FROM settings WHERE name = $1", {name}});
}

Task<std::optional<model::Secret>> Store::find_secret(const std::string& tenant, const std::string& name) {
  return select_one(database_, from_body<model::Secret>,
                    {"SELECT body FROM secrets WHERE tenant = $1 AND name = $2", {tenant, name}});
}

Task<std::optional<model::Secret>> Store::find_secret_by_arn(const std::string& tenant,
                                                             const std::string& arn) {
  return select_one(
      database_, from_body<model::Secret>,
      {"SELECT body FROM secrets WHERE tenant = $1 AND arn = $2 AND is_reference = 0 ORDER BY name LIMIT 1",
       {tenant, arn}});
}

Task<std::vector<model::Secret>> Store::list_secrets(const std::string& tenant, const std::string& after_name,
                                                     std::int64_t limit) {
  return select_all(
      database_, from_body<model::Secret>,
      {"SELECT body FROM secrets WHERE tenant = $1 AND name > $2 AND is_reference = 0 ORDER BY name LIMIT $3",
       {tenant, after_name, limit}});
}

Task<std::vector<model::EgressEntry>> Store::list_egress(const EgressQuery& query) {
  // One for each index.
  constexpr std::array<std::string_view, 4> kQueries{
      "SELECT body FROM egress_log WHERE tenant = $1 AND seq > $2 ORDER BY seq LIMIT $3",
      "SELECT body FROM egress_log WHERE tenant = $1 AND verdict = $4 AND seq > $2 ORDER BY seq LIMIT $3",
      "SELECT body FROM egress_log WHERE tenant = $1 AND sandbox_id = $4 AND seq > $2 ORDER BY seq LIMIT $3",
      "SELECT body FROM egress_log WHERE tenant = $1 AND verdict = $4 AND sandbox_id = $5 AND seq > $2 "
      "ORDER BY seq LIMIT $3"};
  Statement statement{kQueries.at((query.sandbox_id ? 2 : 0) + (query.verdict ? 1 : 0)),
                      {query.tenant, query.after, query.limit}};
  if (query.verdict) statement.parameters.emplace_back(std::string(sys::name_of(*query.verdict)));
  if (query.sandbox_id) statement.parameters.emplace_back(*query.sandbox_id);
  return select_all(database_, from_body<model::EgressEntry>, std::move(statement));
}

Task<std::int64_t> Store::last_egress_seq() {
  Statement statement{"SELECT coalesce(max(seq), 0) FROM egress_log", {}};
  const std::vector<Row> rows = co_await database_.query(std::move(statement));
  co_return std::get<std::int64_t>(rows.at(0).at(0));
}

}  // namespace paddock::store
