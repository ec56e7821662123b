#include "control/sandbox_tokens.h"

#include "sys/crypto.h"
#include "sys/ids.h"

namespace paddock::control {
namespace {

constexpr Duration kSearchPatience = 10s;
constexpr std::size_t kSearchedAtOnce = 64;

}  // namespace

std::string SandboxTokens::token_for(Scope scope, const std::string& sandbox_id,
                                     const std::string& key_id) const {
  const std::string stated = fmt::format("{} token\n{}\n{}", scope == Scope::control ? "control" : "traffic",
                                         sandbox_id, keys_.hash_of(key_id));
  return key_id + "." + sys::to_hex(sys::hmac_sha256(signing_secret_, stated).substr(0, 20));
}

std::optional<Caller> SandboxTokens::caller_with(Scope scope, const std::string& sandbox_id,
                                                 std::string_view token) const {
  const std::string key_id(token.substr(0, token.find('.')));
  if (!sys::equal_in_constant_time(token, token_for(scope, sandbox_id, key_id))) return std::nullopt;
  return keys_.caller_with_id(key_id);
}

std::optional<Caller> SandboxTokens::caller_proving(const Presence& presence, const Proof& proof) const {
  for (const std::string& key_id : presence.token_holders) {
    if (proof(token_for(Scope::control, presence.id, key_id))) return keys_.caller_with_id(key_id);
  }
  return std::nullopt;
}

Task<std::optional<SandboxTokens::Holder>> SandboxTokens::search(const Proof& proof) {
  const sys::Semaphore::Permit turn = co_await searches_.acquire(1, after(kSearchPatience));
  if (!turn) throw Error(ErrorKind::rate_limited, "too many signatures are waiting to be checked");
  std::size_t searched = 0;
  for (auto next = roster_.next_older(nullptr); next; next = roster_.next_older(next.get())) {
    if (++searched % kSearchedAtOnce == 0) co_await sys::yield();
    if (!model::has_vm(next->state) && !next->idle.wake_on_access) continue;
    std::optional<Caller> caller = caller_proving(*next, proof);
    if (caller) co_return Holder{next, std::move(*caller)};
  }
  co_return std::nullopt;
}

}  // namespace paddock::control
