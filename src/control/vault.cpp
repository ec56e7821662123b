#include "control/vault.h"

#include "sys/crypto.h"
#include "sys/ids.h"

namespace paddock::control {
namespace {

constexpr std::string_view kSealFormat = "v1:";

}  // namespace

Vault::Vault(const std::optional<fs::path>& key_file) {
  const std::string key = sys::load_or_make_key(key_file);
  sealing_key_ = sys::hmac_sha256(key, "seal");
  digest_key_ = sys::hmac_sha256(key, "digest");
}

std::string Vault::seal(const std::string& tenant, const std::string& name,
                        const model::SecretValue& secret) const {
  std::string sealed(kSealFormat);
  sys::append_base64(sealed, sys::encrypt(sealing_key_, sys::encode(secret), tenant + "\n" + name));
  return sealed;
}

model::SecretValue Vault::open(const std::string& tenant, const std::string& name,
                               std::string_view sealed) const {
  const auto bytes =
      sealed.starts_with(kSealFormat) ? sys::decode_base64(sealed.substr(kSealFormat.size())) : std::nullopt;
  const auto plain = sys::decrypt(sealing_key_, bytes.value_or(""), tenant + "\n" + name);
  if (!plain) {
    throw Error(ErrorKind::failed_precondition,
                "cannot decrypt the secret {}: it was stored under another secrets.key (restore that, or set "
                "it again)",
                name);
  }
  return sys::decode<model::SecretValue>(*plain);
}

std::string Vault::digest(std::string_view text) const {
  return sys::to_hex(sys::hmac_sha256(digest_key_, text));
}

}  // namespace paddock::control
