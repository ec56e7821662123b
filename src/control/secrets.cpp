#include "control/secrets.h"

#include "model/network_rules.h"
#include "sys/crypto.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::control {
namespace {

constexpr std::size_t kMaxDestinations = 64;

model::Secret record_of(const SecretSource& source, const std::string& tenant) {
  return {.tenant = tenant, .name = source.name, .destinations = source.destinations, .arn = source.arn};
}

model::Secret new_secret(const std::string& tenant, const std::string& name) {
  return {.id = sys::make_id("sec_"), .tenant = tenant, .name = name, .version = 0, .created_at = sys::now()};
}

Error no_such_secret(const std::string& name) {
  return {ErrorKind::not_found, "there is no secret {}",
          sys::is_word(name, "_-") ? name.substr(0, 128) : sys::quote(name)};
}

// It may become an argument of the operator's command.
void validate_arn(const std::string& arn, const char* field) {
  if (!arn.starts_with("arn:") || arn.size() > 2048 || !sys::is_word(arn, ":/_+=.@!-") ||
      arn.find("..") != std::string::npos)
    throw Error(ErrorKind::invalid, "`{}` must be an ARN", field).with("field", field);
}

}  // namespace

Task<sys::KeyedMutex::Guard> Secrets::lock(const std::string& tenant, const std::string& name) {
  return locks_.lock(tenant + "\n" + name, after(1min));
}

void Secrets::require_own(const std::string& tenant, const std::string& name) const {
  model::validate_secret_name(name);
  if (loans_.source_named(tenant, name) != nullptr)
    throw Error(ErrorKind::conflict, "the secret {} is the operator's, from config.toml", name);
}

Task<model::Secret> Secrets::put(const std::string& tenant, std::string name, SecretRequest request) {
  name = sys::to_lower(name);
  require_own(tenant, name);
  if (!request.value) sys::throw_wrong_shape("value", "a string");
  const SecretVersion version{.value = model::clean_secret_value(*request.value)};
  if (request.arn) validate_arn(*request.arn, "arn");

  const auto guard = co_await lock(tenant, name);
  const std::optional<model::Secret> before = co_await store_.find_secret(tenant, name);
  if (before && !before->sealed_value) throw Error(ErrorKind::conflict, "{} is a credential reference", name);
  model::Secret secret = before.value_or(new_secret(tenant, name));
  if (request.destinations) secret.destinations = std::move(*request.destinations);
  const bool was_unbound = before && before->destinations.empty();
  if ((secret.destinations.empty() && !was_unbound) || secret.destinations.size() > kMaxDestinations) {
    throw Error(ErrorKind::invalid, "a secret needs 1 to {} destinations, the only places that it can go",
                kMaxDestinations)
        .with("field", "destinations");
  }
  for (const std::string& destination : secret.destinations) model::validate_secret_destination(destination);
  if (request.arn) secret.arn = request.arn;
  co_return co_await save(std::move(secret), version, before);
}

Task<model::Secret> Secrets::create(const std::string& tenant, std::string name, SecretVersion version,
                                    bool has_random_placeholder) {
  name = sys::to_lower(name);
  require_own(tenant, name);
  const auto guard = co_await lock(tenant, name);
  const std::optional<model::Secret> before = co_await store_.find_secret(tenant, name);
  if (before) throw Error(ErrorKind::conflict, "there is a secret {} already", name);
  model::Secret secret = new_secret(tenant, name);
  secret.has_random_placeholder = has_random_placeholder;
  co_return co_await save(std::move(secret), version, before);
}

Task<model::Secret> Secrets::rotate(const model::Secret& found, SecretVersion version) {
  require_own(found.tenant, found.name);
  const auto guard = co_await lock(found.tenant, found.name);
  const std::optional<model::Secret> before = co_await store_.find_secret(found.tenant, found.name);
  if (!before || before->id != found.id) throw no_such_secret(found.name);
  co_return co_await save(*before, version, before);
}

Task<model::Secret> Secrets::save(model::Secret secret, const SecretVersion& version,
                                  const std::optional<model::Secret>& before) {
  // One with no destinations is E2B's kind, which may be short, and is often a header's whole value.
  const bool is_bound = !secret.destinations.empty();
  model::SecretValue content{model::clean_secret_value(version.value, is_bound ? model::kShortestMasked : 1),
                             secret.destinations};
  if (!is_bound) content.masked = model::parts_to_mask(content.value);
  secret.metadata = version.metadata.value_or(secret.metadata);
  model::validate_secret_metadata(secret.metadata);
  secret.sealed_value = vault_.seal(secret.tenant, secret.name, content);
  secret.updated_at = sys::now();
  ++secret.version;

  store::Changes changes;
  changes.put(secret);
  co_await store_.commit(std::move(changes), store::Durability::disk);
  const model::Secret& earlier = before ? *before : secret;
  co_await loans_.renew(earlier, secret);
  co_return secret;
}

Task<model::Secret> Secrets::get(const std::string& tenant, std::string name) {
  name = sys::to_lower(name);
  model::validate_secret_name(name);
  co_return co_await find(tenant, name);
}

Task<model::Secret> Secrets::find(const std::string& tenant, const std::string& name_or_id) {
  const std::string text = sys::to_lower(name_or_id);
  if (const SecretSource* source = loans_.source_named(tenant, text)) co_return record_of(*source, tenant);
  Task<std::optional<model::Secret>> search =
      sys::is_id(text, "sec_") ? store_.find_secret_by_id(tenant, text) : store_.find_secret(tenant, text);
  const std::optional<model::Secret> secret = co_await std::move(search);
  if (!secret || !secret->sealed_value) throw no_such_secret(text);
  co_return *secret;
}

Task<std::vector<model::Secret>> Secrets::list(const std::string& tenant, std::string after_name,
                                               std::size_t limit) {
  std::vector<model::Secret> secrets =
      co_await store_.list_secrets(tenant, after_name, static_cast<std::int64_t>(limit));
  for (const SecretSource& source : loans_.sources()) {
    if (source.serves(tenant) && source.name > after_name) secrets.push_back(record_of(source, tenant));
  }
  std::ranges::sort(secrets, {}, &model::Secret::name);
  secrets.resize(std::min(secrets.size(), limit));
  co_return secrets;
}

Task<> Secrets::remove(const std::string& tenant, std::string name) {
  name = sys::to_lower(name);
  require_own(tenant, name);
  const auto guard = co_await lock(tenant, name);
  const model::Secret secret = co_await get(tenant, name);
  store::Changes changes;
  changes.remove(secret);
  co_await store_.commit(std::move(changes), store::Durability::disk);
  co_await loans_.renew(secret, secret);
}

Task<std::string> Secrets::add_reference(const std::string& tenant, const std::string& request_id,
                                         const std::string& arn) {
  validate_arn(arn, "secret_arn");
  if (request_id.empty() || request_id.size() > 1024)
    throw Error(ErrorKind::invalid, "`request_id` must have 1 to 1024 bytes").with("field", "request_id");
  std::string bytes = sys::hmac_sha256(tenant, request_id).substr(0, 16);
  bytes[6] = static_cast<char>((bytes[6] & 0x0f) | 0x40);
  bytes[8] = static_cast<char>((bytes[8] & 0x3f) | 0x80);
  const std::string id = sys::format_uuid(bytes);

  const auto guard = co_await lock(tenant, id);
  const std::optional<model::Secret> before = co_await store_.find_secret(tenant, id);
  if (before && (before->arn != arn || before->sealed_value))
    throw Error(ErrorKind::idempotency_conflict, "this `request_id` was used for another secret");
  store::Changes changes;
  changes.put(model::Secret{.id = id,
                            .tenant = tenant,
                            .name = id,
                            .arn = arn,
                            .created_at = sys::now(),
                            .updated_at = sys::now()});
  if (!before) co_await store_.commit(std::move(changes), store::Durability::disk);
  co_return id;
}

Task<> Secrets::remove_reference(const std::string& tenant, const std::string& id) {
  const auto guard = co_await lock(tenant, id);
  const std::optional<model::Secret> reference = co_await store_.find_secret(tenant, id);
  if (!reference || reference->sealed_value)
    throw Error(ErrorKind::not_found, "there is no credential reference {}", id);
  if (loans_.is_lent(tenant, id))
    throw Error(ErrorKind::failed_precondition, "a sandbox's policy still uses {}", id);
  store::Changes changes;
  changes.remove(*reference);
  co_await store_.commit(std::move(changes), store::Durability::disk);
}

}  // namespace paddock::control
