#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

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

std::string sha256_hex(std::string_view data);
std::string hmac_sha256(std::string_view key, std::string_view data);
bool equal_in_constant_time(std::string_view a, std::string_view b);

// AES-256-GCM under a 32-byte key, with a random nonce. `context` is not stored, and must be given again.
std::string encrypt(std::string_view key, std::string_view plain, std::string_view context);
// Empty if the key, the context or any byte differs.
std::optional<std::string> decrypt(std::string_view key, std::string_view sealed, std::string_view context);

// Standard alphabet, padded.
void append_base64(std::string& out, std::string_view data);
std::optional<std::string> decode_base64(std::string_view text);

}  // namespace paddock::sys
