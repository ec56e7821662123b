#include "store/store.h"

#include "store/select.h"

namespace paddock::store {
namespace {

model::Event event_from(const Row& row) {
  auto event = from_body<model::Event>(row);
  event.position = std::get<std::int64_t>(row.at(1));
  return event;
}

RememberedRequest request_from(const Row& row) { return {text_of(row.at(0)), text_of(row.at(1))}; }

}  // namespace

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
      "AND ($4 IS NULL OR label = $4) AND ($6 = '' OR substr(label, 1, length($6)) = $6) "
      "ORDER BY created_at DESC, id DESC LIMIT $5",
      {query.tenant, column(query.after.created_at), query.after.id, column(query.label), query.limit,
       query.label_prefix}};
  if (query.sandbox_id) {
    statement.sql =
        "SELECT body FROM snapshots WHERE tenant = $1 AND (created_at, id) < ($2, $3) "
        "AND ($4 IS NULL OR label = $4) AND ($6 = '' OR substr(label, 1, length($6)) = $6) "
        "AND sandbox_id = $7 ORDER BY created_at DESC, id DESC LIMIT $5";
    statement.parameters.emplace_back(*query.sandbox_id);
  }
  return select_all(database_, from_body<model::Snapshot>, std::move(statement));
}

Task<std::vector<model::Needs>> Store::all_needs() {
  return select_all(database_, from_body<model::Needs>,
                    {"SELECT needs FROM sandboxes WHERE needs IS NOT NULL UNION SELECT needs FROM snapshots "
                     "UNION SELECT needs FROM releases UNION SELECT needs FROM stages",
                     {}});
}

Task<std::optional<RememberedRequest>> Store::find_request(const model::IdempotencyKey& key, Time now) {
  return select_one(database_, request_from,
                    {"SELECT fingerprint, result_id FROM idempotency_keys "
                     "WHERE tenant = $1 AND scope = $2 AND key = $3 AND expires_at > $4",
                     {key.tenant, key.scope, key.key, column(now)}});
}

Task<std::optional<std::string>> Store::find_setting(const std::string& name) {
  return select_one(database_, first_text, {"SELECT value FROM settings WHERE name = $1", {name}});
}

Task<std::optional<model::Secret>> Store::find_secret(const std::string& tenant, const std::string& name) {
  return select_one(database_, from_body<model::Secret>,
                    {"SELECT body FROM secrets WHERE tenant = $1 AND name = $2", {tenant, name}});
}

// A body begins with its id. Few calls come this way, and a tenant has few secrets.
Task<std::optional<model::Secret>> Store::find_secret_by_id(const std::string& tenant,
                                                            const std::string& id) {
  const std::string start = fmt::format(R"({{"id":{},)", json::serialize(json::string_view(id)));
  return select_one(
      database_, from_body<model::Secret>,
      {"SELECT body FROM secrets WHERE tenant = $1 AND substr(body, 1, length($2)) = $2", {tenant, start}});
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
