#pragma once

#include "model/tenant.h"
#include "store/store.h"

// Tenants, their keys and their audit trails.
namespace paddock::store {

Task<std::vector<model::Tenant>> all_tenants(Store& store);
void put_tenant(Changes& changes, const model::Tenant& tenant);
// With its keys, and all that a later tenant of that name could otherwise read. Its audit trail stays.
void remove_tenant(Changes& changes, const std::string& name);

Task<std::vector<model::ApiKey>> all_keys(Store& store);
// On condition that its tenant exists.
void put_key(Changes& changes, const model::ApiKey& key);
void remove_key(Changes& changes, const std::string& id);

Task<std::vector<std::string>> snapshot_ids_of(Store& store, const std::string& tenant);
// Credential references too.
Task<std::vector<std::string>> secret_names_of(Store& store, const std::string& tenant);

struct AuditQuery {
  std::optional<std::string> tenant;  // Unset: all, and requests that had none.
  std::optional<std::string> key_id;
  std::optional<std::string> request_id;
  std::optional<std::string> target;
  bool only_refused = false;
  Time since;
  std::int64_t before = INT64_MAX;  // An entry's `seq`.
};

// An entry that a query has looked at.
struct AuditRow {
  std::int64_t seq = 0;
  std::optional<std::string> body;  // If it matches.
};

// Looks at up to `count` entries, newest first, so that a rare match never holds up the database.
Task<std::vector<AuditRow>> scan_audit(Store& store, const AuditQuery& query, std::int64_t count);
Task<std::int64_t> last_audit_seq(Store& store);
void add_audit_entry(Changes& changes, const model::AuditEntry& entry);
// A bounded number, on condition that there is one.
void purge_audit(Changes& changes, Time before);

}  // namespace paddock::store
