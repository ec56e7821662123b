#include "api/access.h"

#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::api {
namespace {

// An answer that is longer is no receipt for something new.
constexpr std::size_t kMaxReceiptBytes = 16 * kKiB;
constexpr std::size_t kMaxMethodBytes = 16;

model::Role least_role_of(const Route& route) {
  return route.role.value_or(route.method == "GET" ? model::Role::viewer : model::Role::member);
}

Task<std::string> read_while_valid(const control::Keys& keys, std::string key_id, Task<std::string> reading) {
  std::string bytes = co_await std::move(reading);
  keys.require_valid(key_id);
  co_return bytes;
}

// A body can take as long as its sender likes.
void guard_body(http::Request& request, const control::Keys& keys, const std::string& key_id) {
  request.read_body = [&keys, key_id, read = std::move(request.read_body)](std::size_t limit) {
    return read_while_valid(keys, key_id, read(limit));
  };
  request.read_some = [&keys, key_id, read = std::move(request.read_some)] {
    return read_while_valid(keys, key_id, read());
  };
}

// To the server that is a client who has left, so the connection is cut and no body looks complete.
Task<> cut_when_revoked(const control::Keys& keys, std::string key_id) {
  try {
    co_await keys.fail_when_revoked(std::move(key_id));
  } catch (const Error& error) {
    throw Error(ErrorKind::unavailable, "{}", error.what());
  }
}

void note_ids_in(const std::string& receipt, std::map<std::string, std::string>& targets) {
  boost::system::error_code malformed;
  const json::value body = json::parse(receipt, malformed);
  if (!body.is_object()) return;
  for (const auto& field : body.get_object()) {
    if (!field.value().is_string() ||
        (field.key() != "id" && !field.key().ends_with("_id") && !field.key().ends_with("ID")))
      continue;
    const std::string id(field.value().get_string());
    if (std::ranges::none_of(targets, [&id](const auto& target) { return target.second == id; }))
      targets.emplace(field.key(), id);
  }
}

}  // namespace

std::string request_id_of(const http::Request& request) {
  std::string_view id = request.headers.find("x-request-id").value_or("");
  if (id.empty()) id = request.headers.find("x-correlation-id").value_or("");
  return !id.empty() && id.size() <= 128 && sys::is_word(id, "._:-") ? std::string(id) : sys::make_id("req_");
}

Task<http::Response> answer_with_key(const Route& route, Call& call, std::string_view key) {
  call.caller = call.services.keys.identify(key);
  return answer_for_caller(route, call);
}

Task<http::Response> answer_for_caller(const Route& route, Call& call) {
  const control::Keys& keys = call.services.keys;
  const std::string& key_id = call.caller.key_id;
  keys.require_valid(key_id);
  const control::Throttle::Ticket ticket =
      call.services.tenants.admit(call.caller, route.path.starts_with("/v1/keys"));
  call.caller.require(least_role_of(route));
  call.tenant = call.caller.tenant;
  if (key_id == control::kOperatorKeyId) co_return co_await route.handle(call);

  guard_body(call.request, keys, key_id);
  http::Response response = co_await route.handle(call);
  if (route.method == "GET") keys.require_valid(key_id);  // It may have waited for news.
  if (response.stream) {
    response.stream = [&keys, key_id, ticket,
                       stream = std::move(response.stream)](const http::BodyWriter& write) {
      return sys::race(cut_when_revoked(keys, key_id), stream(write));
    };
  }
  co_return response;
}

void audit_request(const Route& route, const Call& call, const http::Response& response,
                   const std::string& request_id) {
  if (response.status < 400 && least_role_of(route) == model::Role::viewer) return;
  model::AuditEntry entry{.request_id = request_id,
                          .method = call.request.method.substr(0, kMaxMethodBytes),
                          .route = std::string(route.path),
                          .targets = call.notes,
                          .status = response.status};
  entry.targets.insert(call.parameters.begin(), call.parameters.end());
  if (const auto path = call.query("path")) entry.targets.emplace("path", *path);
  if ((response.status == 201 || response.status == 202) && response.body.starts_with('{') &&
      response.body.size() <= kMaxReceiptBytes)
    note_ids_in(response.body, entry.targets);

  if (const control::Caller& caller = call.caller; !caller.key_id.empty()) {
    // What an owner does to a tenant is for that tenant to see, and not for the owner's own.
    const auto subject = entry.targets.find("tenant");
    entry.tenant = caller.tenant;
    if (caller.role == model::Role::owner && subject != entry.targets.end())
      entry.tenant =
          sys::is_word(subject->second, "-_") ? std::optional(subject->second.substr(0, 64)) : std::nullopt;
    entry.key_id = caller.key_id;
    entry.key_name = caller.key_name;
    entry.role = caller.role;
  }
  call.services.tenants.audit().record(std::move(entry));
}

}  // namespace paddock::api
