#include "control/keys.h"

#include "sys/crypto.h"
#include "sys/ids.h"

namespace paddock::control {
namespace {

constexpr Duration kKeyCacheLife = 5s;

}  // namespace

std::string Keys::generate() { return "e2b_" + sys::random_hex(20); }

Task<> Keys::set_operator_key(const std::string& key) {
  store::Changes changes;
  changes.put_api_key("operator", "default", sys::sha256_hex(key));
  return store_.commit(std::move(changes), store::Durability::process);
}

Task<std::string> Keys::authenticate(std::string_view key) {
  const std::string hash = sys::sha256_hex(key);
  if (const auto known = recent_.find(hash); known != recent_.end() && Clock::now() < known->second.until) {
    co_return known->second.tenant;
  }
  const std::optional<std::string> tenant = co_await store_.tenant_of_api_key(hash);
  if (!tenant)
    throw Error(ErrorKind::unauthorized, "the API key is not known (`paddock env` prints the right one)");
  recent_[hash] = {*tenant, after(kKeyCacheLife)};
  co_return *tenant;
}

}  // namespace paddock::control
