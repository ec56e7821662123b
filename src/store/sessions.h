#pragma once

#include "model/port.h"
#include "store/store.h"

// The ways into a sandbox: sessions, and its ports' exposures.
namespace paddock::store {

// On condition that its sandbox is the tenant's, and is not being deleted.
void add_session(Changes& changes, const model::Session& session);
void put_token(Changes& changes, const model::Session& session);
void mark_started(Changes& changes, const model::Session& session);
void mark_revoked(Changes& changes, const model::Session& session);

// A session's token stands in for the tenant.
Task<std::optional<model::Session>> find_session(Store& store, const std::string& id, Time now);
// Newest first. An empty `id_prefix` takes every kind.
Task<std::vector<model::Session>> list_sessions(Store& store, const std::string& sandbox_id,
                                                const std::string& id_prefix, const Position& after,
                                                std::int64_t limit);

void put_exposure(Changes& changes, const model::Exposure& exposure);
Task<std::optional<model::Exposure>> find_exposure(Store& store, const std::string& sandbox_id,
                                                   std::uint16_t port);
Task<std::vector<model::Exposure>> list_exposures(Store& store, const std::string& sandbox_id);

// Of those that the egress log still has.
Task<std::int64_t> count_denials(Store& store, const std::string& tenant, const std::string& sandbox_id);

}  // namespace paddock::store
