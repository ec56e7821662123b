#include "api/call.h"

#include <boost/algorithm/string/predicate.hpp>

#include "sys/crypto.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::api {

std::string Call::id(std::string_view name, std::string_view prefix) const {
  const std::string& value = parameters.find(name)->second;
  if (!sys::is_id(value, prefix)) {
    throw Error(ErrorKind::invalid, "{} is no {}: that is \"{}\" and a UUID", sys::quote(value), name,
                prefix);
  }
  return sys::to_lower(value);
}

std::string Call::sandbox_id() const {
  const std::optional<std::string> known = model::parse_sandbox_id(parameters.find("sandbox_id")->second);
  return known ? *known : id("sandbox_id", "sbx_");
}

std::optional<std::string> Call::query(const std::string& name) const {
  const auto found = request.query.find(name);
  return found == request.query.end() ? std::nullopt : std::optional(found->second);
}

std::optional<bool> Call::query_flag(const std::string& name) const {
  const std::optional<std::string> text = query(name);
  if (text && text != "true" && text != "false")
    throw Error(ErrorKind::invalid, "`{}` must be true or false", name);
  return text ? std::optional(text == "true") : std::nullopt;
}

Task<json::value> Call::json_body() const {
  if (!request.headers.lists("content-type", "application/json")) {
    throw Error(ErrorKind::wrong_media_type, "the body needs `Content-Type: application/json`");
  }
  const std::string body = co_await request.read_body(kMaxBody);
  co_return sys::parse_json(body);
}

model::IdempotencyKey Call::idempotency_key(std::string_view content) const {
  const std::string_view key = request.headers.find("idempotency-key").value_or("");
  const bool printable = std::ranges::all_of(key, [](char c) { return (c >= ' ' && c <= '~') || c == '\t'; });
  if (key.empty() || key.size() > 1024 || !printable) {
    throw Error(ErrorKind::invalid,
                "this request needs an `Idempotency-Key` of 1 to 1024 printable ASCII characters");
  }
  std::string target;
  for (const auto& [name, value] : parameters) target += value + "\n";
  return {.tenant = tenant,
          .scope = fmt::format("{} {}", request.method, route),
          .key = std::string(key),
          .fingerprint = services.vault.digest(target.append(content))};
}

std::optional<std::string_view> Call::bearer_token() const {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view header = request.headers.find("authorization").value_or("");
  if (!boost::istarts_with(header, kScheme, std::locale::classic())) return std::nullopt;
  return sys::trim(header.substr(kScheme.size()));
}

std::string_view Call::bearer_key() const {
  const std::optional<std::string_view> key = bearer_token();
  if (!key) throw Error(ErrorKind::unauthorized, "send the API key as `Authorization: Bearer KEY`");
  return *key;
}

http::Response json_response(int status, const json::value& body) {
  http::Response response;
  response.status = status;
  response.headers.add("content-type", "application/json");
  response.body = json::serialize(body);
  return response;
}

}  // namespace paddock::api
