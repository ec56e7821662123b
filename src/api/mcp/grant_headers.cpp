#include "api/mcp/grant_headers.h"

#include "model/limits.h"
#include "model/network_rules.h"
#include "sys/text.h"

namespace paddock::api::mcp {

GrantHeaders::GrantHeaders(const http::Headers& headers) {
  for (const auto& [given_name, value] : headers) {
    const std::string name = sys::to_lower(given_name);
    if (!name.starts_with("paddock-")) continue;
    if (!sys::is_utf8(value)) throw Error(ErrorKind::invalid, "the header {} is not UTF-8", sys::quote(name));
    std::vector<std::string_view> items = sys::split(value, ';');
    for (std::string_view& item : items) item = sys::trim(item);
    std::erase(items, "");
    if (name == "paddock-allow" || name == "paddock-deny") {
      for (const std::string_view item : items) (name == "paddock-allow" ? allow_ : deny_).emplace_back(item);
    } else if (name == "paddock-secret") {
      for (const std::string_view item : items) secrets_.push_back(parse_secret(item));
    } else if (name == "paddock-template") {
      grant_.template_ref = value;
    } else if (name == "paddock-workspace") {
      grant_.workspace = value;
    } else {  // Ignored, a mistyped Paddock-Deny would allow more than was meant.
      throw Error(ErrorKind::invalid,
                  "{} is none of Paddock-Allow, Paddock-Deny, Paddock-Secret, Paddock-Template and "
                  "Paddock-Workspace",
                  sys::quote(given_name));
    }
  }
  if (secrets_.size() > model::kMaxCredentials)
    throw Error(ErrorKind::invalid, "Paddock-Secret may have at most {} items", model::kMaxCredentials);
}

GrantHeaders::Secret GrantHeaders::parse_secret(std::string_view item) {
  const std::size_t at = std::min(item.find('@'), item.size());
  const std::size_t equals = std::min(item.find('='), at);
  Secret secret;
  secret.variable = item.substr(0, equals);
  secret.name = equals < at ? item.substr(equals + 1, at - equals - 1) : secret.variable;
  if (at < item.size()) secret.destination = item.substr(at + 1);
  // It is not shown, as a value may have been put there by mistake.
  if (!model::is_variable_name(secret.variable) || secret.name.empty() || item.ends_with('@'))
    throw Error(ErrorKind::invalid, "Paddock-Secret takes VAR=NAME or VAR=NAME@HOST, for a stored secret");
  return secret;
}

Task<Grant> GrantHeaders::resolve(Access access) const {
  NativeClient api(std::move(access));
  json::array allow = allow_;
  json::array credentials;
  for (const Secret& secret : secrets_) {
    json::value stored;
    try {
      stored = co_await api.get("/v1/secrets/" + http::encode_for_url(secret.name));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::not_found && error.kind() != ErrorKind::failed_precondition) throw;
      throw Error(ErrorKind::invalid, "the client's Paddock-Secret header names no stored secret for {}",
                  secret.variable);
    }
    json::object credential;
    credential["secret"] = secret.name;
    if (secret.variable == "AWS_SECRET_ACCESS_KEY") {  // No request carries this one. It signs them.
      credential["aws_sigv4"] = true;
    } else {
      credential["env"] = secret.variable;
    }
    if (secret.destination.empty()) {
      for (const json::value& destination : stored.at("destinations").as_array())
        allow.push_back(destination);
    } else {
      allow.push_back(credential["to"] = secret.destination);
    }
    credentials.emplace_back(std::move(credential));
  }
  Grant grant = grant_;
  json::object& policy = grant.network_policy.emplace_object();
  policy["egress"] = json::object{{"default_action", "deny"}, {"allow", allow}, {"deny", deny_}};
  policy["credentials"] = std::move(credentials);
  co_return grant;
}

}  // namespace paddock::api::mcp
