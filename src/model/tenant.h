#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "sys/json.h"

namespace paddock::model {

// The operator's own, which always exists.
constexpr const char* kDefaultTenant = "default";

// What a key may do. Each role includes those before it.
enum class Role : std::uint8_t { viewer, member, admin, owner };
BOOST_DESCRIBE_ENUM(Role, viewer, member, admin, owner)

// What is unset has no limit.
struct TenantLimits {
  std::optional<std::int64_t> sandboxes;
  std::optional<std::int64_t> memory_mib;
  std::optional<std::int64_t> storage_mib;
  std::optional<std::int64_t> requests_per_second;
  std::optional<std::int64_t> concurrent_requests;
  std::optional<std::int64_t> concurrent_starts;
};
BOOST_DESCRIBE_STRUCT(TenantLimits, (),
                      (sandboxes, memory_mib, storage_mib, requests_per_second, concurrent_requests,
                       concurrent_starts))

// Of any of those. As MiB, it leaves room to add up bytes.
constexpr std::int64_t kLargestLimit = 1'000'000'000'000;

struct Tenant {
  std::string name;
  TenantLimits limits;
  Time created_at;
};
BOOST_DESCRIBE_STRUCT(Tenant, (), (name, limits, created_at))

struct ApiKey {
  std::string id;
  std::string tenant;
  std::string name;
  Role role = Role::viewer;
  std::string hash;
  std::optional<std::string> created_by;  // A key's id. The operator's key has neither this nor the next.
  std::optional<Time> created_at;
  std::optional<Time> expires_at;
  std::optional<Time> revoked_at;

  bool is_valid_at(Time time) const { return !revoked_at && (!expires_at || time < *expires_at); }
};
BOOST_DESCRIBE_STRUCT(ApiKey, (),
                      (id, tenant, name, role, hash, created_by, created_at, expires_at, revoked_at))

// One request. Without a known key, it has no tenant either.
struct AuditEntry {
  std::int64_t seq = 0;  // When it was recorded, in microseconds since 1970, and unique.
  Time at;
  std::optional<std::string> tenant;
  std::optional<std::string> key_id;
  std::optional<std::string> key_name;
  std::optional<Role> role;
  std::string request_id;
  std::string method;
  std::string route;
  std::map<std::string, std::string> targets;
  int status = 0;
  std::int64_t count = 1;  // In a flood of refusals, the first stands for those with its key and status.
};
BOOST_DESCRIBE_STRUCT(AuditEntry, (),
                      (seq, at, tenant, key_id, key_name, role, request_id, method, route, targets, status,
                       count))

}  // namespace paddock::model
