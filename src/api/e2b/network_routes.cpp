#include "api/e2b/egress.h"
#include "api/e2b/routes.h"

namespace paddock::api::e2b {
namespace {

constexpr const char* kKeySetPath = "/.well-known/jwks.json";

Task<http::Response> put_network(const Call& call) {
  const std::string id = sandbox_in_path(call);
  const json::object body = co_await read_object(call);
  const model::IdempotencyKey key = key_of(call, json::serialize(body));
  control::SandboxUpdate update{.network = parse_egress_update(body)};
  co_await call.services.updates.update(key, id, std::move(update));
  co_return no_content();
}

Task<http::Response> get_openid_configuration(const Call& call) {
  const std::string& issuer = call.services.token_issuer.url();
  json::object document{{"issuer", issuer}, {"jwks_uri", issuer + kKeySetPath}};
  document["response_types_supported"].emplace_array().emplace_back("id_token");
  document["subject_types_supported"].emplace_array().emplace_back("public");
  document["id_token_signing_alg_values_supported"].emplace_array().emplace_back(
      control::TokenIssuer::kAlgorithm);
  document["claims_supported"] = json::array{"iss", "sub", "aud", "iat", "exp", "tenant", "sandbox_id"};
  co_return json_response(200, document);
}

Task<http::Response> get_key_set(const Call& call) {
  const json::object keys = co_await call.services.token_issuer.key_set();
  co_return json_response(200, keys);
}

}  // namespace

std::span<const Route> network_routes() {
  static constexpr auto kRoutes = std::to_array<Route>({
      {"PUT", "/sandboxes/{sandbox_id}/network", Credential::api_key, put_network},
      {"GET", "/.well-known/openid-configuration", Credential::none, get_openid_configuration},
      {"GET", kKeySetPath, Credential::none, get_key_set},
  });
  return kRoutes;
}

}  // namespace paddock::api::e2b
