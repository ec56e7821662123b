#include "api/native/errors.h"
#include "api/native/routes.h"
#include "api/native/views.h"
#include "api/paging.h"

namespace paddock::api::native {
namespace {

struct ReferenceBody {
  std::string provider;
  std::optional<std::string> request_id;
  std::optional<std::string> secret_arn;
};
BOOST_DESCRIBE_STRUCT(ReferenceBody, (), (provider, request_id, secret_arn))

const std::string& secret_name(const Call& call) { return call.parameters.find("name")->second; }

}  // namespace

Task<http::Response> put_secret(const Call& call) {
  auto request = sys::from_json_strictly<control::SecretRequest>(co_await call.json_body(), "body");
  const model::Secret secret =
      co_await call.services.secrets.put(call.tenant, secret_name(call), std::move(request));
  co_return json_response(200, view(secret));
}

Task<http::Response> get_secret(const Call& call) {
  const model::Secret secret = co_await call.services.secrets.get(call.tenant, secret_name(call));
  co_return json_response(200, view(secret));
}

Task<http::Response> list_secrets(const Call& call) {
  const Paging paging(call, "secrets");
  std::vector<model::Secret> secrets =
      co_await call.services.secrets.list(call.tenant, paging.position().value_or(""), paging.limit() + 1);
  std::optional<std::string> next;
  if (secrets.size() > paging.limit()) {
    secrets.pop_back();
    next = secrets.back().name;
  }
  json::array data;
  for (const model::Secret& secret : secrets) data.push_back(view(secret));
  co_return json_response(200, paging.page(std::move(data), next));
}

Task<http::Response> delete_secret(const Call& call) {
  co_await call.services.secrets.remove(call.tenant, secret_name(call));
  co_return ok_response();
}

Task<http::Response> register_credential_reference(const Call& call) {
  const auto body = sys::from_json_strictly<ReferenceBody>(co_await call.json_body(), "body");
  if (body.provider != "aws_secrets_manager") sys::throw_wrong_shape("provider", R"("aws_secrets_manager")");
  if (!body.request_id || !body.secret_arn)
    sys::throw_wrong_shape(body.request_id ? "secret_arn" : "request_id", "a string");
  const std::string id =
      co_await call.services.secrets.add_reference(call.tenant, *body.request_id, *body.secret_arn);
  co_return json_response(201, json::object{{"credential_reference_id", id}});
}

Task<http::Response> delete_credential_reference(const Call& call) {
  const std::string id = call.id("reference_id", "");
  co_await call.services.secrets.remove_reference(call.tenant, id);
  co_return http::Response{.status = 204};
}

}  // namespace paddock::api::native
