#include "sys/crypto.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "sys/error.h"
#include "sys/files.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::sys {
namespace {

constexpr std::size_t kDigestSize = 32;

unsigned char* bytes(char* data) { return reinterpret_cast<unsigned char*>(data); }
const unsigned char* bytes(std::string_view data) {
  return reinterpret_cast<const unsigned char*>(data.data());
}

void require_digest(bool computed) {
  if (!computed) throw Error(ErrorKind::internal, "OpenSSL cannot compute a digest");
}

constexpr std::size_t kNonceSize = 12;
constexpr std::size_t kTagSize = 16;

// `out` is as long as `text`. The tag is written when encrypting, and checked when not.
bool run_gcm(bool encrypting, std::string_view key, std::string_view nonce, std::string_view context,
             std::string_view text, char* out, char* tag) {
  const std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)> owner(EVP_CIPHER_CTX_new(),
                                                                         EVP_CIPHER_CTX_free);
  EVP_CIPHER_CTX* cipher = owner.get();
  int size = 0;
  return owner && key.size() == 32 &&
         EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), nullptr, bytes(key), bytes(nonce),
                           encrypting ? 1 : 0) == 1 &&
         EVP_CipherUpdate(cipher, nullptr, &size, bytes(context), static_cast<int>(context.size())) == 1 &&
         EVP_CipherUpdate(cipher, bytes(out), &size, bytes(text), static_cast<int>(text.size())) == 1 &&
         (encrypting || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, kTagSize, tag) == 1) &&
         EVP_CipherFinal_ex(cipher, bytes(out), &size) == 1 &&
         (!encrypting || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, kTagSize, tag) == 1);
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  require_digest(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1);
}

void Sha256::add(std::string_view data) {
  require_digest(EVP_DigestUpdate(context_.get(), data.data(), data.size()) == 1);
}

std::string Sha256::finish_hex() {
  std::string digest(kDigestSize, '\0');
  require_digest(EVP_DigestFinal_ex(context_.get(), bytes(digest.data()), nullptr) == 1);
  return to_hex(digest);
}

KeyedHash::KeyedHash(std::string_view key) : context_(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free) {
  require_digest(context_ && key.size() == 32 &&
                 EVP_EncryptInit_ex(context_.get(), EVP_aes_256_gcm(), nullptr, bytes(key), nullptr) == 1);
}

KeyedHash::Value KeyedHash::of(std::string_view data) {
  constexpr std::array<unsigned char, kNonceSize> kNonce{};
  EVP_CIPHER_CTX* cipher = context_.get();
  Value value{};
  int size = 0;
  require_digest(EVP_EncryptInit_ex(cipher, nullptr, nullptr, nullptr, kNonce.data()) == 1 &&
                 EVP_EncryptUpdate(cipher, nullptr, &size, bytes(data), static_cast<int>(data.size())) == 1 &&
                 EVP_EncryptFinal_ex(cipher, bytes(value.data()), &size) == 1 &&
                 EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, kTagSize, value.data()) == 1);
  return value;
}

std::string sha256_hex(std::string_view data) {
  Sha256 hash;
  hash.add(data);
  return hash.finish_hex();
}

std::string hmac_sha256(std::string_view key, std::string_view data) {
  std::string digest(kDigestSize, '\0');
  require_digest(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes(data), data.size(),
                      bytes(digest.data()), nullptr) != nullptr);
  return digest;
}

bool equal_in_constant_time(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string encrypt(std::string_view key, std::string_view plain, std::string_view context,
                    std::string_view prefix) {
  const std::string nonce = random_bytes(kNonceSize);
  std::string sealed = std::string(prefix) + nonce;
  const std::size_t tag_at = sealed.size();
  sealed.resize(tag_at + kTagSize + plain.size());
  if (!run_gcm(true, key, nonce, context, plain, &sealed[tag_at + kTagSize], &sealed[tag_at]))
    throw Error(ErrorKind::internal, "OpenSSL cannot encrypt");
  return sealed;
}

std::optional<std::string> decrypt(std::string_view key, std::string_view sealed, std::string_view context) {
  if (sealed.size() < kNonceSize + kTagSize) return std::nullopt;
  std::string tag(sealed.substr(kNonceSize, kTagSize));
  const std::string_view text = sealed.substr(kNonceSize + kTagSize);
  std::string plain(text.size(), '\0');
  if (!run_gcm(false, key, sealed.substr(0, kNonceSize), context, text, plain.data(), tag.data()))
    return std::nullopt;
  return plain;
}

std::string load_or_make_key(const std::optional<fs::path>& file) {
  if (!file) return random_bytes(32);
  if (!fs::exists(*file)) replace_file(*file, random_hex(32) + "\n");
  std::string key = from_hex(trim(without_byte_order_mark(read_file(*file)))).value_or("");
  if (key.size() != 32) throw Error(ErrorKind::invalid, "{} must hold 64 hexadecimal digits", file->native());
  return key;
}

void append_base64(std::string& out, std::string_view data) {
  const std::size_t start = out.size();
  out.resize(start + (data.size() + 2) / 3 * 4);  // OpenSSL's final NUL lands on the string's own.
  EVP_EncodeBlock(bytes(&out[start]), bytes(data), static_cast<int>(data.size()));
}

std::optional<std::string> decode_base64(std::string_view text) {
  std::string data(text.size() / 4 * 3, '\0');
  const std::size_t padding = text.size() - (text.find_last_not_of('=') + 1);
  if (text.size() % 4 != 0 || padding > 2 ||
      EVP_DecodeBlock(bytes(data.data()), bytes(text), static_cast<int>(text.size())) != std::ssize(data)) {
    return std::nullopt;
  }
  data.resize(data.size() - padding);
  return data;
}

}  // namespace paddock::sys
