#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct evp_cipher_ctx_st;
struct evp_md_ctx_st;

namespace paddock::sys {

class Sha256 {
 public:
  Sha256();
  void add(std::string_view data);
  std::string finish_hex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// GMAC under a 32-byte key: several times as fast as SHA-256. Nobody can make two texts collide as long as
// the key and every value stay secret.
class KeyedHash {
 public:
  using Value = std::array<char, 16>;

  explicit KeyedHash(std::string_view key);
  Value of(std::string_view data);

 private:
  std::unique_ptr<evp_cipher_ctx_st, void (*)(evp_cipher_ctx_st*)> context_;
};

std::string sha256_hex(std::string_view data);
std::string hmac_sha256(std::string_view key, std::string_view data);
bool equal_in_constant_time(std::string_view a, std::string_view b);

// AES-256-GCM under a 32-byte key, with a random nonce. `context` is not stored, and must be given again.
// The result begins with `prefix`, which `decrypt` is not given.
std::string encrypt(std::string_view key, std::string_view plain, std::string_view context,
                    std::string_view prefix = "");
// Empty if the key, the context or any byte differs.
std::optional<std::string> decrypt(std::string_view key, std::string_view sealed, std::string_view context);

// The 32 bytes in `file`, which is made if it is not there. With no file, they are random. It blocks.
std::string load_or_make_key(const std::optional<std::filesystem::path>& file);

// Standard alphabet, padded.
void append_base64(std::string& out, std::string_view data);
std::optional<std::string> decode_base64(std::string_view text);

}  // namespace paddock::sys
