#include "api/e2b/grants.h"

#include "api/access.h"
#include "api/e2b/wire.h"
#include "sys/crypto.h"
#include "sys/text.h"

namespace paddock::api::e2b {
namespace {

constexpr std::int64_t kNeverExpires = 0;

// With the key's hash, since the operator's key keeps its id when it is replaced.
std::string signed_grant(const Call& call, const model::ApiKey& key, std::string_view purpose,
                         std::int64_t expiry) {
  const std::string signature =
      call.services.vault.digest(fmt::format("grant\n{}\n{}\n{}", key.hash, expiry, purpose));
  return fmt::format("{}.{}.{}", key.id, expiry, signature);
}

control::Caller caller_of_grant(const Call& call, std::string_view token, std::string_view purpose) {
  const std::vector<std::string_view> parts = sys::split(token, '.');
  const model::ApiKey* key = call.services.keys.find(std::string(parts[0]));
  const auto expiry = sys::parse_number<std::int64_t>(parts.size() > 1 ? parts[1] : "");
  if (key == nullptr || !expiry ||
      !sys::equal_in_constant_time(token, signed_grant(call, *key, purpose, *expiry)))
    throw Error(ErrorKind::unauthorized, "the token is missing, or was not given for this");
  if (*expiry != kNeverExpires && *expiry < sys::now().time_since_epoch() / 1s)
    throw Error(ErrorKind::unauthorized, "the token has expired");
  return {key->tenant, key->id, key->role, key->name};
}

}  // namespace

std::string make_grant(const Call& call, std::string_view purpose, std::optional<Duration> life) {
  call.services.keys.require_valid(call.caller.key_id);
  const std::int64_t expiry = life ? (sys::now().time_since_epoch() + *life) / 1s : kNeverExpires;
  return signed_grant(call, *call.services.keys.find(call.caller.key_id), purpose, expiry);
}

Task<http::Response> answer_with_grant(const Call& call, std::string token, std::string purpose,
                                       Task<http::Response> (*handle)(const Call&)) {
  const std::string method = call.request.method == "HEAD" ? "GET" : call.request.method;
  const Route route{method, call.route, Credential::api_key, handle};
  const std::string request_id = request_id_of(call.request);
  Call granted = call;
  http::Response response;
  try {
    granted.caller = caller_of_grant(call, token, purpose);
    response = co_await answer_for_caller(route, granted);
  } catch (const std::exception& failure) {
    response = error_response(as_error(failure, request_id));
  }
  audit_request(route, granted, response, request_id);
  co_return response;
}

}  // namespace paddock::api::e2b
