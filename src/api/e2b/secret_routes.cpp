#include "api/e2b/routes.h"
#include "control/sealed_texts.h"

namespace paddock::api::e2b {
namespace {

struct SecretBody {
  control::SecretVersion version() const {
    if (!value) sys::throw_wrong_shape("value", "a string");
    return {*value, metadata};
  }

  std::string name;
  std::optional<std::string> value;
  std::optional<model::SecretMetadata> metadata;
  bool randomizedPlaceholder = false;
};
BOOST_DESCRIBE_STRUCT(SecretBody, (), (name, value, metadata, randomizedPlaceholder))

// A random placeholder is as good as the secret to whoever can make a sandbox, so it is for those who set
// secrets.
json::object secret_view(const Call& call, const model::Secret& secret, bool with_placeholder = true) {
  json::object view{{"secretID", secret.id.empty() ? secret.name : secret.id},  // The operator's have no id.
                    {"name", secret.name},
                    {"currentVersion", secret.version},
                    {"createdAt", sys::to_rfc3339(secret.created_at)},
                    {"updatedAt", sys::to_rfc3339(secret.updated_at)},
                    {"randomizedPlaceholder", secret.has_random_placeholder}};
  view["metadata"] = sys::to_json(secret.metadata);
  if (with_placeholder && call.caller.role >= model::Role::admin)
    view["placeholder"] = control::placeholder_of(call.services.vault, secret);
  return view;
}

Task<model::Secret> secret_in_path(const Call& call) {
  return call.services.secrets.find(call.tenant, call.parameters.find("secret")->second);
}

Task<http::Response> create_secret(const Call& call) {
  const auto body = co_await read_as<SecretBody>(call);
  control::SecretVersion version = body.version();
  const model::Secret secret = co_await call.services.secrets.create(
      call.tenant, body.name, std::move(version), body.randomizedPlaceholder);
  call.note("secret", secret.name);
  co_return json_response(201, secret_view(call, secret));
}

Task<http::Response> rotate_secret(const Call& call) {
  const auto body = co_await read_as<SecretBody>(call);
  control::SecretVersion version = body.version();
  const model::Secret found = co_await secret_in_path(call);
  const model::Secret secret = co_await call.services.secrets.rotate(found, std::move(version));
  co_return json_response(200, secret_view(call, secret, false));
}

Task<http::Response> get_secret(const Call& call) {
  const std::optional<bool> with_placeholder = call.query_flag("includePlaceholder");
  if (with_placeholder.value_or(false)) call.caller.require(model::Role::admin);
  const model::Secret secret = co_await secret_in_path(call);
  co_return json_response(200, secret_view(call, secret, with_placeholder.value_or(true)));
}

Task<http::Response> list_secrets(const Call& call) {
  const Paging paging = paging_of(call, "secrets");
  std::vector<model::Secret> secrets =
      co_await call.services.secrets.list(call.tenant, paging.position().value_or(""), paging.limit() + 1);
  std::optional<std::string> next;
  if (secrets.size() > paging.limit()) {
    secrets.pop_back();
    next = secrets.back().name;
  }
  json::array items;
  for (const model::Secret& secret : secrets) items.push_back(secret_view(call, secret));
  co_return page_response(paging, std::move(items), next);
}

Task<http::Response> delete_secret(const Call& call) {
  const model::Secret secret = co_await secret_in_path(call);
  co_await call.services.secrets.remove(call.tenant, secret.name);
  co_return no_content();
}

}  // namespace

std::span<const Route> secret_routes() {
  static constexpr auto kRoutes = std::to_array<Route>({
      {"POST", "/secrets", Credential::api_key, create_secret, model::Role::admin},
      {"GET", "/secrets", Credential::api_key, list_secrets},
      {"GET", "/secrets/{secret}", Credential::api_key, get_secret},
      {"POST", "/secrets/{secret}", Credential::api_key, rotate_secret, model::Role::admin},
      {"DELETE", "/secrets/{secret}", Credential::api_key, delete_secret, model::Role::admin},
  });
  return kRoutes;
}

}  // namespace paddock::api::e2b
