#include "control/token_issuer.h"

#include <boost/algorithm/string/replace.hpp>
#include <openssl/core_names.h>
#include <openssl/rsa.h>

#include "sys/crypto.h"
#include "sys/ids.h"
#include "sys/openssl.h"
#include "sys/text.h"

namespace paddock::control {
namespace {

// One is still good, and one has just ended, which a relying party may let pass.
constexpr int kEarlierTokensMasked = 2;

std::string base64url(std::string_view data) {
  std::string text;
  sys::append_base64(text, data);
  std::erase(text, '=');
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  return text;
}

std::string make_rsa_key_pem() {
  const std::shared_ptr<EVP_PKEY> key(EVP_RSA_gen(2048), EVP_PKEY_free);
  sys::require_openssl(key != nullptr, "make the key for workload tokens");
  return sys::write_pem([&](BIO* bio) {
    return PEM_write_bio_PrivateKey(bio, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

std::string number_of_key(const EVP_PKEY& key, const char* name) {
  BIGNUM* number = nullptr;
  sys::require_openssl(EVP_PKEY_get_bn_param(&key, name, &number) == 1, "read the key for workload tokens");
  const std::unique_ptr<BIGNUM, void (*)(BIGNUM*)> owner(number, BN_free);
  std::string bytes(BN_num_bytes(number), '\0');
  BN_bn2bin(number, reinterpret_cast<unsigned char*>(bytes.data()));
  return base64url(bytes);
}

json::object public_key_of(const EVP_PKEY& key) {
  json::object jwk{{"e", number_of_key(key, OSSL_PKEY_PARAM_RSA_E)},
                   {"kty", "RSA"},
                   {"n", number_of_key(key, OSSL_PKEY_PARAM_RSA_N)}};
  // RFC 7638's thumbprint, which is of those three in that order.
  const std::string id = base64url(sys::from_hex(sys::sha256_hex(json::serialize(jwk))).value());
  jwk.insert({{"kid", id}, {"use", "sig"}, {"alg", TokenIssuer::kAlgorithm}});
  return jwk;
}

std::string rsa_signature(EVP_PKEY& key, std::string_view data) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  std::string signature(EVP_PKEY_get_size(&key), '\0');
  std::size_t size = signature.size();
  sys::require_openssl(
      context && EVP_DigestSignInit(context.get(), nullptr, EVP_sha256(), nullptr, &key) == 1 &&
          EVP_DigestSign(context.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                         reinterpret_cast<const unsigned char*>(data.data()), data.size()) == 1,
      "sign a workload token");
  return signature.substr(0, size);
}

// The URL's host, in the characters that SPIFFE allows.
std::string trust_domain_of(std::string_view url) {
  url.remove_prefix(url.rfind('/') + 1);
  if (!url.starts_with('[')) return std::string(url.substr(0, url.find(':')));
  return boost::replace_all_copy(std::string(url.substr(1, url.find(']') - 1)), ":", "-");
}

std::int64_t unix_seconds_of(Time time) {
  return std::chrono::floor<std::chrono::seconds>(time).time_since_epoch().count();
}

}  // namespace

TokenIssuer::TokenIssuer(sys::Workers& workers, store::Store& store, const Vault& vault, IamSettings settings)
    : workers_(workers), store_(store), vault_(vault), settings_(std::move(settings)) {}

Task<> TokenIssuer::load_key() {
  const auto turn = co_await loading_.lock("", after(1min));
  if (key_) co_return;
  // Under another secrets.key the stored one could not be opened, so that gets a key of its own.
  const std::string name = "workload_key:" + vault_.digest("workload_key").substr(0, 16);
  std::optional<std::string> sealed = co_await store_.find_setting(name);
  if (!sealed) {
    model::SecretValue made;
    made.value = co_await workers_.run(&make_rsa_key_pem);
    store::Changes changes;
    changes.add_setting_if_absent(name, vault_.seal("", name, made));
    co_await store_.commit(std::move(changes), store::Durability::disk);
    sealed = co_await store_.find_setting(name);
  }
  auto key = sys::read_pem(vault_.open("", name, sealed.value()).value, PEM_read_bio_PrivateKey,
                           EVP_PKEY_free, "read the key for workload tokens");
  public_key_ = public_key_of(*key);
  key_ = std::move(key);
}

Task<json::object> TokenIssuer::key_set() {
  if (!key_) co_await load_key();
  json::object set;
  set["keys"].emplace_array().emplace_back(public_key_);
  co_return set;
}

std::chrono::seconds TokenIssuer::period() const {
  return std::chrono::floor<std::chrono::seconds>(settings_.token_lifetime / 2);
}

Time TokenIssuer::period_start(const Workload& workload) const {
  // Each sandbox has its own phase, so that renewals are spread out.
  const std::int64_t phase = std::stoll(sys::sha256_hex(workload.sandbox_id).substr(0, 8), nullptr, 16);
  const std::int64_t now = unix_seconds_of(sys::now());
  return Time(std::chrono::seconds(now - (now + phase) % period().count()));
}

std::string TokenIssuer::sign(const Workload& workload, Time start) const {
  const std::string sandbox = model::compact_id(workload.sandbox_id);
  const json::object header{{"alg", kAlgorithm}, {"kid", public_key_.at("kid")}, {"typ", "JWT"}};
  const json::object claims{
      {"iss", url()},
      {"sub", fmt::format("spiffe://{}/{}/{}", trust_domain_of(url()), workload.tenant, sandbox)},
      {"aud", workload.audience},
      {"iat", unix_seconds_of(start)},
      {"exp", unix_seconds_of(start + 2 * period())},
      {"tenant", workload.tenant},
      {"sandbox_id", sandbox}};
  const std::string content = base64url(json::serialize(header)) + "." + base64url(json::serialize(claims));
  return content + "." + base64url(rsa_signature(*key_, content));
}

Task<model::SecretValue> TokenIssuer::issue(const Workload& workload, Time start) {
  if (!key_) co_await load_key();
  const auto sign_all = [&] {
    model::SecretValue secret{.value = sign(workload, start)};
    std::vector<std::string>& masked = secret.masked.emplace(1, secret.value);
    // All but the signature is known to the guest anyway.
    for (int age = 0; age <= kEarlierTokensMasked; ++age) {
      const std::string token = age == 0 ? secret.value : sign(workload, start - age * period());
      masked.push_back(token.substr(token.rfind('.') + 1));
    }
    return secret;
  };
  co_return co_await workers_.run(sign_all);
}

}  // namespace paddock::control
