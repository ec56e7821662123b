#include "api/e2b/envd/signature.h"

#include "api/e2b/wire.h"
#include "sys/crypto.h"
#include "sys/ids.h"

namespace paddock::api::e2b {
namespace {

// It is hashed once for every sandbox.
constexpr std::size_t kMaxSignedBytes = 4 * kKiB;

// In hex. Empty if it is malformed.
std::string digest_in(std::string signature) {
  if (!signature.starts_with("v1_")) return "";
  std::ranges::replace(signature, ' ', '+');  // Not every client escapes it.
  return sys::to_hex(sys::decode_base64(signature.substr(3) + "=").value_or(""));
}

}  // namespace

bool is_signed(const http::Request& request) {
  return request.path.size() == 1 && request.path[0] == "files" && request.query.contains("signature");
}

Task<control::SandboxTokens::Holder> find_signer(const Call& call, std::string sandbox_id) {
  const std::string digest = digest_in(call.query("signature").value());
  const std::optional<std::int64_t> expiry = query_number(call, "signature_expiration");
  const std::string before =
      fmt::format("{}:{}:{}:", call.query("path").value_or(""),
                  call.request.method == "POST" ? "write" : "read", call.query("username").value_or(""));
  const std::string behind = expiry ? fmt::format(":{}", *expiry) : "";
  const control::SandboxTokens::Proof proof = [&](const std::string& token) {
    return sys::equal_in_constant_time(digest, sys::sha256_hex(before + token + behind));
  };
  // With a colon in the user's name, one signature could be read as another path's.
  const bool is_sound = digest.size() == 64 && before.size() <= kMaxSignedBytes &&
                        call.query("username").value_or("").find(':') == std::string::npos;
  std::optional<control::SandboxTokens::Holder> holder;
  if (is_sound && sandbox_id.empty()) holder = co_await call.services.tokens.search(proof);
  if (const auto presence = call.services.roster.find_anywhere(sandbox_id); presence && is_sound) {
    if (auto caller = call.services.tokens.caller_proving(*presence, proof))
      holder = {presence, std::move(*caller)};
  }
  if (!holder) throw Error(ErrorKind::unauthorized, "invalid signature, or its sandbox is not running");
  if (expiry && *expiry < sys::now().time_since_epoch() / 1s)
    throw Error(ErrorKind::unauthorized, "signature is already expired");
  co_return std::move(*holder);
}

}  // namespace paddock::api::e2b
