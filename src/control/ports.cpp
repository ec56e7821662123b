#include "control/ports.h"

#include "store/sessions.h"
#include "sys/crypto.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::control {
namespace {

using model::Visibility;

constexpr std::size_t kMaxExposures = 1000;
constexpr Duration kLongestLinkLife = std::chrono::days(30);
constexpr Duration kAdmissionCheckInterval = 2s;

}  // namespace

std::optional<PortAddress> port_address_in(std::string_view host) {
  const std::string label = sys::to_lower(host.substr(0, host.find('.')));
  const std::size_t dash = label.find('-');
  const auto port = sys::parse_number<std::uint16_t>(std::string_view(label).substr(0, dash));
  if (dash == std::string::npos || port.value_or(0) == 0) return std::nullopt;
  const std::optional<std::string> id = model::parse_sandbox_id(label.substr(dash + 1));
  return id ? std::optional(PortAddress{*id, *port}) : std::nullopt;
}

std::string Ports::domain() const {
  return settings.port.empty() ? settings.domain : settings.domain + ":" + settings.port;
}

std::string Ports::url_of(const PortAddress& address) const {
  // Many clients refuse an underscore in a host name.
  return fmt::format("{}://{}-sbx-{}.{}/", settings.is_https ? "https" : "http", address.port,
                     address.sandbox_id.substr(4), domain());
}

Task<model::Exposure> Ports::exposure_of(const PortAddress& address) {
  const std::optional<model::Exposure> stored =
      co_await store::find_exposure(commons_.store, address.sandbox_id, address.port);
  if (stored) co_return *stored;
  const std::shared_ptr<Presence> presence = commons_.roster.find_anywhere(address.sandbox_id);
  co_return model::Exposure{
      .sandbox_id = address.sandbox_id,
      .port = address.port,
      .visibility = presence && presence->ingress.is_public ? Visibility::to_anyone : Visibility::by_link,
      .created_at = sys::now()};
}

Task<model::Exposure> Ports::expose(const model::IdempotencyKey& key, const PortAddress& address,
                                    Visibility visibility) {
  const std::string answer = co_await commons_.operations.once(key, change(key, address, visibility));
  co_return sys::decode<model::Exposure>(answer);
}

Task<std::string> Ports::change(const model::IdempotencyKey& key, const PortAddress& address,
                                Visibility visibility) {
  const Roster::Locked locked =
      co_await commons_.roster.lock(key.tenant, address.sandbox_id, after(kLockPatience));
  if (visibility == Visibility::to_anyone && !settings.allows_public)
    throw Error(
        ErrorKind::forbidden,
        "this server has no public ports (share a link, or ask the operator to set ingress.allow_public)");
  const std::vector<model::Exposure> others =
      co_await store::list_exposures(commons_.store, address.sandbox_id);
  if (others.size() >= kMaxExposures && std::ranges::count(others, address.port, &model::Exposure::port) == 0)
    throw Error(ErrorKind::invalid, "a sandbox has settings for at most {} ports", kMaxExposures);
  model::Exposure exposure = co_await exposure_of(address);
  exposure.visibility = visibility;
  exposure.updated_at = sys::now();
  if (visibility == Visibility::to_nobody) ++exposure.closings;
  const std::string answer = sys::encode(exposure);
  store::Changes changes;
  store::put_exposure(changes.remember(key, answer, sys::now()), exposure);
  co_await commons_.store.commit(std::move(changes), store::Durability::disk);
  ++changes_;
  co_return answer;
}

Task<std::vector<model::Exposure>> Ports::list(const std::string& tenant, const std::string& sandbox_id) {
  commons_.roster.find(tenant, sandbox_id);
  return store::list_exposures(commons_.store, sandbox_id);
}

std::string Ports::token_for(const Admission& admission) const {
  const std::string stated =
      fmt::format("{}.{}", admission.expires_at.time_since_epoch() / 1s, admission.key_id);
  const std::string all =
      fmt::format("port link\n{}\n{}\n{}\n{}\n{}", admission.address.sandbox_id, admission.address.port,
                  admission.closings, stated, keys_.hash_of(admission.key_id));
  return stated + "." + sys::to_hex(sys::hmac_sha256(signing_secret_, all).substr(0, 20));
}

Task<PortLink> Ports::make_link(const std::string& tenant, const std::string& key_id,
                                const PortAddress& address, Duration life) {
  commons_.roster.find(tenant, address.sandbox_id);
  if (life > kLongestLinkLife)
    throw Error(ErrorKind::invalid, "a link lasts at most 30 days").with("field", "expires_in");
  const model::Exposure exposure = co_await exposure_of(address);
  if (exposure.visibility == Visibility::to_nobody)
    throw Error(ErrorKind::conflict, "port {} is closed (open it first)", address.port);
  const Admission admission{tenant, address, key_id,
                            std::chrono::ceil<std::chrono::seconds>(sys::now() + life), exposure.closings};
  co_return PortLink{token_for(admission), admission.expires_at};
}

bool Ports::holds(const Admission& admission, const model::Exposure& exposure) const {
  if (exposure.visibility == Visibility::to_anyone && settings.allows_public) return true;
  return exposure.visibility != Visibility::to_nobody && !admission.key_id.empty() &&
         admission.closings == exposure.closings && admission.expires_at > sys::now() &&
         !keys_.is_revoked(admission.key_id);
}

std::optional<Admission> Ports::claimed_by(const std::string& token, Admission claimed) const {
  claimed.token = token;
  const std::vector<std::string_view> parts = sys::split(token, '.');
  if (parts.size() == 3) {
    claimed.expires_at = Time(sys::parse_number<std::uint32_t>(parts[0]).value_or(0) * 1s);
    claimed.key_id = parts[1];
    return sys::equal_in_constant_time(token, token_for(claimed)) ? std::optional(claimed) : std::nullopt;
  }
  for (const auto scope : {SandboxTokens::Scope::traffic, SandboxTokens::Scope::control}) {
    const std::optional<Caller> caller = tokens_.caller_with(scope, claimed.address.sandbox_id, token);
    if (!caller) continue;
    claimed.key_id = caller->key_id;
    return claimed;
  }
  return std::nullopt;
}

Task<Admission> Ports::admit(const PortAddress& address, const std::vector<std::string>& tokens) {
  if (const std::shared_ptr<Presence> presence = commons_.roster.find_anywhere(address.sandbox_id)) {
    const model::Exposure exposure = co_await exposure_of(address);
    const Admission anyone{.tenant = presence->tenant, .address = address, .closings = exposure.closings};
    if (holds(anyone, exposure)) co_return anyone;
    for (const std::string& token : tokens) {
      const std::optional<Admission> claimed = claimed_by(token, anyone);
      if (claimed && holds(*claimed, exposure)) co_return *claimed;
    }
    if (exposure.visibility == Visibility::to_anyone && presence->ingress.is_public) {
      throw Error(ErrorKind::forbidden,
                  "this server lets nobody reach a port without a token (create the sandbox with "
                  "`allowPublicTraffic` off, or ask the operator to set ingress.allow_public)");
    }
  }
  throw Error(ErrorKind::unauthorized, "{} (`paddock port share` makes one)",
              tokens.empty() ? "this port is private, and needs a link"
                             : "this link has expired or is not valid, so ask for a new one");
}

Task<> Ports::wait_until_ended(const Admission& admission) {
  std::optional<model::Exposure> exposure;
  for (std::uint64_t changes_seen = 0; !exposure || holds(admission, *exposure);) {
    co_await sys::sleep_until(after(kAdmissionCheckInterval));
    if (std::exchange(changes_seen, changes_) != changes_ || !exposure)
      exposure = co_await exposure_of(admission.address);
  }
}

}  // namespace paddock::control
