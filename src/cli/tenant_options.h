#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace paddock::cli {

// By the API's names. An empty value lifts that limit.
using LimitOptions = std::map<std::string, std::optional<std::int64_t>>;

struct TenantCreate {
  std::string name;
  LimitOptions limits;
  bool json = false;
};

struct TenantUpdate {
  std::string name;
  LimitOptions limits;
  bool json = false;
};

struct TenantList {
  bool json = false;
};

struct TenantShow {
  std::optional<std::string> name;
  bool json = false;
};

struct TenantRemove {
  std::vector<std::string> names;
};

struct KeyCreate {
  std::string name;
  std::string role = "member";
  std::optional<std::string> tenant;
  std::optional<std::string> expires_in;
  bool json = false;
};

struct KeyList {
  std::optional<std::string> tenant;
  bool json = false;
};

struct KeyRevoke {
  std::vector<std::string> ids;
};

struct AuditList {
  std::optional<std::string> tenant;
  std::optional<std::string> key_id;
  std::optional<std::string> target;
  std::optional<std::string> request_id;
  std::optional<std::string> since;
  bool refused = false;
  std::size_t limit = 100;
  bool json = false;
};

using TenantCommand = std::variant<TenantCreate, TenantUpdate, TenantList, TenantShow, TenantRemove,
                                   KeyCreate, KeyList, KeyRevoke, AuditList>;

}  // namespace paddock::cli
