#pragma once

#include <map>
#include <memory>
#include <string>

#include "model/tenant.h"
#include "store/store.h"
#include "sys/keyed_mutex.h"

namespace paddock::control {

// The id of the key in the operator's file. Nothing ends it while the server runs.
constexpr const char* kOperatorKeyId = "operator";

// Who sent a request.
struct Caller {
  std::string tenant;
  std::string key_id;
  model::Role role = model::Role::viewer;
  std::string key_name;

  // Throws unless its role is at least that.
  void require(model::Role least) const;
};

struct KeyRequest {
  std::string tenant;
  std::string name;
  model::Role role = model::Role::member;
  std::optional<std::chrono::milliseconds> life;
};

struct IssuedKey {
  model::ApiKey record;
  std::string key;
};

// API keys, of which only hashes are stored. All are in memory too, so no check asks the store.
class Keys {
 public:
  explicit Keys(store::Store& store) : store_(store) {}

  // In the form that E2B's SDKs insist on, so that one key can serve both APIs.
  static std::string generate();

  // Comes first: makes `key` the operator's own, in place of any earlier one, and reads the others.
  Task<> set_operator_key(const std::string& key);

  // Each throws. They are apart, for a record of whose key was refused.
  Caller identify(std::string_view key) const;
  void require_valid(const std::string& key_id) const;

  // For a token that names its key. Empty unless that is valid.
  std::optional<Caller> caller_with_id(const std::string& key_id) const;

  // To sign with what it is given. The operator's key keeps its id when it is replaced, and this then
  // changes.
  std::string hash_of(const std::string& key_id) const;
  // Null if there is none. It may no longer be valid.
  const model::ApiKey* find(const std::string& key_id) const;
  bool knows(std::string_view key) const;
  // Also if it has expired, or has gone with its tenant. An empty id names no key, and is not revoked.
  bool is_revoked(const std::string& key_id) const;
  // Never returns, but throws once the key is revoked. For a race with what was begun under it.
  Task<> fail_when_revoked(std::string key_id) const;

  // The new key has at most the role of `maker`'s, and does not outlive it.
  Task<IssuedKey> create(const Caller& maker, KeyRequest request);
  // Newest first, those that are no longer valid too.
  std::vector<model::ApiKey> list(const std::string& tenant) const;
  Task<model::ApiKey> revoke(const Caller& caller, const std::string& key_id);
  // After the commit that removed the tenant.
  void forget_tenant(const std::string& tenant);

 private:
  struct Known {
    model::ApiKey record;
    sys::Event changed;
  };

  void remember(model::ApiKey record);
  void forget(const std::string& key_id);

  store::Store& store_;
  std::map<std::string, std::shared_ptr<Known>> by_id_;
  std::map<std::string, std::shared_ptr<Known>> by_hash_;
  sys::KeyedMutex tenant_locks_;
};

}  // namespace paddock::control
