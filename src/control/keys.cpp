#include "control/keys.h"

#include "store/tenants.h"
#include "sys/crypto.h"
#include "sys/ids.h"

namespace paddock::control {
namespace {

// For each tenant. As many again are remembered that are no longer valid.
constexpr std::size_t kMaxValidKeys = 1000;
constexpr auto kLongestKeyLife = std::chrono::days(3650);

void validate(const KeyRequest& request) {
  const std::string& name = request.name;
  const auto is_control = [](unsigned char c) { return c < 0x20 || c == 0x7f; };
  if (name.empty() || name.size() > 128 || std::ranges::any_of(name, is_control)) {
    throw Error(ErrorKind::invalid, "a key's `name` must have 1 to 128 bytes, and no control characters")
        .with("field", "name");
  }
  if (request.life > kLongestKeyLife)
    throw Error(ErrorKind::invalid, "`expires_in` may be at most 3650d").with("field", "expires_in");
  if (request.role == model::Role::owner && request.tenant != model::kDefaultTenant) {
    throw Error(ErrorKind::invalid,
                "an owner runs the whole installation, so its key belongs to the tenant {}",
                model::kDefaultTenant)
        .with("field", "role");
  }
}

}  // namespace

void Caller::require(model::Role least) const {
  if (role >= least) return;
  throw Error(ErrorKind::forbidden, "this needs a key with the role {}, and yours has the role {}",
              sys::name_of(least), sys::name_of(role))
      .with("required_role", std::string(sys::name_of(least)));
}

std::string Keys::generate() { return "e2b_" + sys::random_hex(20); }

Task<> Keys::set_operator_key(const std::string& key) {
  forget(kOperatorKeyId);
  remember({.id = kOperatorKeyId,
            .tenant = model::kDefaultTenant,
            .name = kOperatorKeyId,
            .role = model::Role::owner,
            .hash = sys::sha256_hex(key)});
  std::vector<model::ApiKey> records = co_await store::all_keys(store_);
  for (model::ApiKey& record : records) remember(std::move(record));
}

Caller Keys::identify(std::string_view key) const {
  const auto known = by_hash_.find(sys::sha256_hex(key));
  if (known == by_hash_.end())
    throw Error(ErrorKind::unauthorized, "the API key is not known (`paddock env` prints the right one)");
  const model::ApiKey& record = known->second->record;
  return {record.tenant, record.id, record.role, record.name};
}

void Keys::require_valid(const std::string& key_id) const {
  if (!is_revoked(key_id)) return;
  const auto known = by_id_.find(key_id);
  if (known != by_id_.end() && !known->second->record.revoked_at)
    throw Error(ErrorKind::unauthorized, "the API key has expired").with("reason", "key_expired");
  throw Error(ErrorKind::unauthorized, "the API key has been revoked").with("reason", "key_revoked");
}

std::optional<Caller> Keys::caller_with_id(const std::string& key_id) const {
  if (key_id.empty() || is_revoked(key_id)) return std::nullopt;
  const model::ApiKey& record = by_id_.at(key_id)->record;
  return Caller{record.tenant, record.id, record.role, record.name};
}

const model::ApiKey* Keys::find(const std::string& key_id) const {
  const auto known = by_id_.find(key_id);
  return known == by_id_.end() ? nullptr : &known->second->record;
}

std::string Keys::hash_of(const std::string& key_id) const {
  const model::ApiKey* key = find(key_id);
  return key == nullptr ? "" : key->hash;
}

bool Keys::knows(std::string_view key) const {
  return !key.empty() && by_hash_.contains(sys::sha256_hex(key));
}

bool Keys::is_revoked(const std::string& key_id) const {
  const auto known = by_id_.find(key_id);
  return known == by_id_.end() ? !key_id.empty() : !known->second->record.is_valid_at(sys::now());
}

Task<> Keys::fail_when_revoked(std::string key_id) const {
  if (key_id.empty()) co_await sys::sleep_until(kUntilCancelled);
  for (;;) {
    require_valid(key_id);
    const std::shared_ptr<Known> known = by_id_.at(key_id);
    const std::optional<Time>& expiry = known->record.expires_at;
    // The wall clock may be set meanwhile.
    const Deadline due = expiry ? after(std::min<Duration>(*expiry - sys::now(), 1min)) : kUntilCancelled;
    co_await known->changed.wait(due);
  }
}

Task<IssuedKey> Keys::create(const Caller& maker, KeyRequest request) {
  maker.require(request.role);
  validate(request);
  const auto guard = co_await tenant_locks_.lock(request.tenant, after(30s));
  require_valid(maker.key_id);

  const Time now = sys::now();
  std::vector<model::ApiKey> ended = list(request.tenant);
  if (std::erase_if(ended, [now](const model::ApiKey& key) { return key.is_valid_at(now); }) >=
      kMaxValidKeys) {
    throw Error(ErrorKind::quota_exceeded, "the tenant {} already has {} keys (revoke one)", request.tenant,
                kMaxValidKeys)
        .with("quota", "keys");
  }
  const auto surplus = std::span(ended).subspan(std::min(ended.size(), kMaxValidKeys));

  IssuedKey issued{.key = generate()};
  issued.record = {.id = sys::make_id("key_"),
                   .tenant = request.tenant,
                   .name = request.name,
                   .role = request.role,
                   .hash = sys::sha256_hex(issued.key),
                   .created_by = maker.key_id,
                   .created_at = now,
                   .expires_at = by_id_.at(maker.key_id)->record.expires_at};
  if (request.life)
    issued.record.expires_at =
        std::min<Time>(issued.record.expires_at.value_or(Time::max()), now + *request.life);

  store::Changes changes;
  store::put_key(changes, issued.record);
  for (const model::ApiKey& key : surplus) store::remove_key(changes, key.id);
  const bool committed = co_await store_.try_commit(std::move(changes), store::Durability::disk);
  if (!committed) throw Error(ErrorKind::not_found, "there is no tenant {}", sys::quote(request.tenant));
  for (const model::ApiKey& key : surplus) forget(key.id);
  remember(issued.record);
  co_return issued;
}

std::vector<model::ApiKey> Keys::list(const std::string& tenant) const {
  std::vector<model::ApiKey> keys;
  for (const auto& [id, known] : by_id_) {
    if (known->record.tenant == tenant) keys.push_back(known->record);
  }
  std::ranges::sort(keys, std::greater(),
                    [](const model::ApiKey& key) { return std::tie(key.created_at, key.id); });
  return keys;
}

Task<model::ApiKey> Keys::revoke(const Caller& caller, const std::string& key_id) {
  const auto found = by_id_.find(key_id);
  if (found == by_id_.end() ||
      (found->second->record.tenant != caller.tenant && caller.role != model::Role::owner))
    throw Error(ErrorKind::not_found, "there is no key {}", key_id);
  const std::shared_ptr<Known> known = found->second;
  caller.require(known->record.role);
  if (key_id == kOperatorKeyId) {
    throw Error(
        ErrorKind::conflict,
        "the operator's key is in the file api_key (remove that, and restart the server, for a new one)");
  }

  // It holds from now on, even if a full disk keeps it from being recorded. A repeat records it.
  if (!known->record.revoked_at) known->record.revoked_at = sys::now();
  known->changed.notify();
  store::Changes changes;
  store::put_key(changes, known->record);
  co_await store_.commit(std::move(changes), store::Durability::disk);
  co_return known->record;
}

void Keys::forget_tenant(const std::string& tenant) {
  for (const model::ApiKey& key : list(tenant)) forget(key.id);
}

void Keys::remember(model::ApiKey record) {
  const auto known = std::make_shared<Known>();
  known->record = std::move(record);
  by_id_.emplace(known->record.id, known);
  by_hash_.emplace(known->record.hash, known);
}

void Keys::forget(const std::string& key_id) {
  const auto entry = by_id_.extract(key_id);
  if (!entry) return;
  by_hash_.erase(entry.mapped()->record.hash);
  entry.mapped()->changed.notify();
}

}  // namespace paddock::control
