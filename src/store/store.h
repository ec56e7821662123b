#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/changes.h"

namespace paddock::store {

struct RememberedRequest {
  std::string fingerprint;
  std::string result_id;
};

// A place in a list that is newest first.
struct Position {
  Time created_at = Time::max();
  std::string id;
};
BOOST_DESCRIBE_STRUCT(Position, (), (created_at, id))

struct SnapshotQuery {
  std::string tenant;
  std::optional<std::string> sandbox_id;
  std::optional<std::string> label;
  std::string label_prefix;
  Position after;
  std::int64_t limit = 0;
};

struct EventQuery {
  std::string tenant;
  std::string sandbox_id;
  std::int64_t after_position = 0;
  // For one operation's.
  std::optional<std::string> operation_id;
  std::int64_t after_sequence = 0;
  std::int64_t limit = 100;
};

struct EgressQuery {
  std::string tenant;
  std::optional<std::string> sandbox_id;
  std::optional<model::Verdict> verdict;
  std::int64_t after = 0;  // An entry's `seq`, which is when it was stored, in microseconds since 1970.
  std::int64_t limit = 0;
};

// Every query of the product, and the commit of `Changes`. Lookups by id take the tenant, so another tenant's
// record is simply absent.
class Store {
 public:
  explicit Store(Database& database) : database_(database) {}

  // For the queries that have files of their own.
  Database& database() { return database_; }

  // False if a change's condition does not hold, where `commit` throws.
  Task<bool> try_commit(Changes changes, Durability durability);
  Task<> commit(Changes changes, Durability durability);

  Task<std::optional<model::Sandbox>> find_sandbox(const std::string& tenant, const std::string& id);
  Task<std::vector<model::Sandbox>> list_sandboxes(const std::string& tenant, const Position& after,
                                                   std::int64_t limit);
  Task<std::vector<model::Sandbox>> all_sandboxes();

  Task<std::optional<model::Operation>> find_operation(const std::string& tenant, const std::string& id);
  // Oldest first.
  Task<std::vector<model::Operation>> unfinished_operations();
  Task<std::vector<model::Event>> list_events(const EventQuery& query);

  Task<std::optional<model::Snapshot>> find_snapshot(const std::string& tenant, const std::string& id);
  Task<std::vector<model::Snapshot>> list_snapshots(const SnapshotQuery& query);
  // Of every record that has any, at one instant.
  Task<std::vector<model::Needs>> all_needs();
  Task<std::uint64_t> size() { return database_.size(); }

  Task<std::optional<RememberedRequest>> find_request(const model::IdempotencyKey& key, Time now);
  Task<std::optional<std::string>> find_setting(const std::string& name);

  // Only the first finds credential references too.
  Task<std::optional<model::Secret>> find_secret(const std::string& tenant, const std::string& name);
  Task<std::optional<model::Secret>> find_secret_by_id(const std::string& tenant, const std::string& id);
  Task<std::optional<model::Secret>> find_secret_by_arn(const std::string& tenant, const std::string& arn);
  Task<std::vector<model::Secret>> list_secrets(const std::string& tenant, const std::string& after_name,
                                                std::int64_t limit);

  Task<std::vector<model::EgressEntry>> list_egress(const EgressQuery& query);
  Task<std::int64_t> last_egress_seq();

 private:
  Database& database_;
};

}  // namespace paddock::store
