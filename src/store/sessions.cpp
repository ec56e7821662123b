#include "store/sessions.h"

#include "store/select.h"

namespace paddock::store {
namespace {

model::Session session_in(const Row& row) {
  model::Session session{.id = text_of(row.at(0)),
                         .tenant = text_of(row.at(1)),
                         .sandbox_id = text_of(row.at(2)),
                         .token_hash = text_of(row.at(4)),
                         .token_expires_at = time_of(row.at(5)),
                         .created_at = time_of(row.at(6)),
                         .updated_at = time_of(row.at(7)),
                         .expires_at = time_of(row.at(8)),
                         .is_revoked = std::holds_alternative<std::int64_t>(row.at(10))};
  if (const auto* pending = std::get_if<std::string>(&row.at(3)))
    session.pending = sys::decode<model::Command>(*pending);
  if (const auto* target = std::get_if<std::string>(&row.at(9)))
    session.target = sys::decode<model::SessionTarget>(*target);
  return session;
}

}  // namespace

void add_session(Changes& changes, const model::Session& session) {
  changes.append(
      {.sql = "INSERT INTO sessions SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, NULL FROM sandboxes "
              "WHERE id = $3 AND tenant = $2 AND state <> 'deleting'",
       .parameters = {session.id, session.tenant, session.sandbox_id,
                      session.pending ? sys::encode(*session.pending) : Value(), session.token_hash,
                      column(session.token_expires_at), column(session.created_at),
                      column(session.updated_at), column(session.expires_at), sys::encode(session.target)},
       .must_change = true});
}

void put_token(Changes& changes, const model::Session& session) {
  changes.append(
      {"UPDATE sessions SET token_hash = $2, token_expires_at = $3, updated_at = $4, target = $5 WHERE id = "
       "$1",
       {session.id, session.token_hash, column(session.token_expires_at), column(session.updated_at),
        sys::encode(session.target)}});
}

void mark_started(Changes& changes, const model::Session& session) {
  changes.append({"UPDATE sessions SET pending = NULL WHERE id = $1", {session.id}});
}

void mark_revoked(Changes& changes, const model::Session& session) {
  changes.append({"UPDATE sessions SET pending = NULL, revoked_at = $2, updated_at = $2 WHERE id = $1",
                  {session.id, column(session.updated_at)}});
}

Task<std::optional<model::Session>> find_session(Store& store, const std::string& id, Time now) {
  return select_one(store.database(), session_in,
                    {"SELECT * FROM sessions WHERE id = $1 AND expires_at > $2", {id, column(now)}});
}

Task<std::vector<model::Session>> list_sessions(Store& store, const std::string& sandbox_id,
                                                const std::string& id_prefix, const Position& after,
                                                std::int64_t limit) {
  // Without their commands, which can be large.
  return select_all(
      store.database(), session_in,
      {"SELECT id, tenant, sandbox_id, CASE WHEN pending IS NOT NULL THEN '{}' END, token_hash, "
       "token_expires_at, "
       "created_at, updated_at, expires_at, target, revoked_at FROM sessions WHERE sandbox_id = $1 "
       "AND substr(id, 1, length($2)) = $2 AND (created_at, id) < ($3, $4) AND expires_at > $5 "
       "ORDER BY created_at DESC, id DESC LIMIT $6",
       {sandbox_id, id_prefix, column(after.created_at), after.id, column(sys::now()), limit}});
}

void put_exposure(Changes& changes, const model::Exposure& exposure) {
  changes.append(
      {"INSERT INTO ports VALUES ($1, $2, $3) ON CONFLICT (sandbox_id, port) DO UPDATE SET body = $3",
       {exposure.sandbox_id, exposure.port, sys::encode(exposure)}});
}

Task<std::optional<model::Exposure>> find_exposure(Store& store, const std::string& sandbox_id,
                                                   std::uint16_t port) {
  return select_one(store.database(), from_body<model::Exposure>,
                    {"SELECT body FROM ports WHERE sandbox_id = $1 AND port = $2", {sandbox_id, port}});
}

Task<std::vector<model::Exposure>> list_exposures(Store& store, const std::string& sandbox_id) {
  return select_all(store.database(), from_body<model::Exposure>,
                    {"SELECT body FROM ports WHERE sandbox_id = $1 ORDER BY port", {sandbox_id}});
}

Task<std::int64_t> count_denials(Store& store, const std::string& tenant, const std::string& sandbox_id) {
  Statement statement{
      "SELECT count(*) FROM egress_log WHERE tenant = $1 AND sandbox_id = $2 AND verdict = 'deny'",
      {tenant, sandbox_id}};
  const std::vector<Row> rows = co_await store.database().query(std::move(statement));
  co_return std::get<std::int64_t>(rows.at(0).at(0));
}

}  // namespace paddock::store
