#include "api/native/errors.h"
#include "api/native/network_policy.h"
#include "api/native/paging.h"
#include "api/native/routes.h"
#include "api/native/views.h"

namespace paddock::api::native {
namespace {

struct CreateSandboxBody {
  std::optional<std::string> runtime;
  std::optional<std::string> name;
  model::Environment env;
  model::Metadata metadata;
  model::Resources resources;
  json::value network_policy;
};
BOOST_DESCRIBE_STRUCT(CreateSandboxBody, (), (runtime, name, env, metadata, resources, network_policy))

enum class PolicyMode : std::uint8_t { set, inherit_template_default };
BOOST_DESCRIBE_ENUM(PolicyMode, set, inherit_template_default)

struct PolicyUpdate {
  std::optional<PolicyMode> mode;
  json::value policy;
};
BOOST_DESCRIBE_STRUCT(PolicyUpdate, (), (mode, policy))

struct UpdateSandboxBody {
  std::optional<model::Metadata> metadata;
  std::optional<PolicyUpdate> network_policy;
};
BOOST_DESCRIBE_STRUCT(UpdateSandboxBody, (), (metadata, network_policy))

// Ignoring these would break a promise that the client relies on.
void refuse_fields(const json::value& source, std::initializer_list<const char*> fields) {
  for (const char* field : fields) {
    if (const json::value* value = source.as_object().if_contains(field);
        value != nullptr && !value->is_null())
      throw Error(ErrorKind::invalid, "this server does not support `{}`", field).with("field", field);
  }
}

control::SandboxUpdate parse_update(const json::value& source, const http::Headers& headers) {
  auto body = sys::from_json<UpdateSandboxBody>(source);
  refuse_fields(source, {"resources", "auto_lifecycle"});
  control::SandboxUpdate update{.metadata = std::move(body.metadata)};
  if (const auto& change = body.network_policy) {
    if (!change->mode) sys::throw_wrong_shape("mode", R"("set" or "inherit_template_default")");
    // No template has a policy, so the default allows nothing.
    update.network =
        change->mode == PolicyMode::set ? parse_network_policy(change->policy) : model::NetworkPolicy();
  }
  if (const auto tag = headers.find("if-match"); tag && *tag != "*")
    std::erase(update.if_network_revision.emplace(*tag), '"');
  return update;
}

model::SandboxRequest parse_sandbox_request(const json::value& source) {
  auto body = sys::from_json<CreateSandboxBody>(source);
  const json::value* reference = source.as_object().if_contains("template");
  if (reference == nullptr || !reference->is_string()) sys::throw_wrong_shape("template", "a string");
  // Any of SPACE's runtimes is accepted, and the sandbox's `engine` says what really runs it.
  constexpr std::array kRuntimes{"firecracker", "fc", "cloud-hypervisor", "ch", "gvisor", "gv"};
  if (body.runtime && std::ranges::find(kRuntimes, *body.runtime) == kRuntimes.end()) {
    sys::throw_wrong_shape("runtime", "a known runtime, such as \"fc\",");
  }
  refuse_fields(source, {"auto_lifecycle", "idle_timeout", "idle_action", "volume_mounts"});
  return {.template_ref = std::string(reference->get_string()),
          .name = std::move(body.name),
          .env = std::move(body.env),
          .metadata = std::move(body.metadata),
          .resources = body.resources,
          .network = body.network_policy.is_null() ? model::NetworkPolicy()
                                                   : parse_network_policy(body.network_policy)};
}

http::Response accepted(const control::OperationStatus& status) {
  json::object body{{"operation_id", status.operation.id}, {"sandbox_id", status.operation.sandbox_id}};
  if (status.operation.completed_at) body["operation"] = view(status);
  http::Response response = json_response(202, body);
  response.headers.add("server-timing", guest_timing(status.guest_time));
  return response;
}

}  // namespace

Task<http::Response> create_sandbox(const Call& call) {
  model::SandboxRequest request = parse_sandbox_request(co_await call.json_body());
  const model::IdempotencyKey key = call.idempotency_key(sys::encode(request));
  co_return accepted(co_await call.services.sandboxes.create(key, std::move(request)));
}

Task<http::Response> update_sandbox(const Call& call) {
  const std::string id = call.sandbox_id();
  control::SandboxUpdate update = parse_update(co_await call.json_body(), call.request.headers);
  const model::IdempotencyKey key = call.idempotency_key(sys::encode(update));
  co_return accepted(co_await call.services.sandboxes.update(key, id, std::move(update)));
}

Task<http::Response> delete_sandbox(const Call& call) {
  const std::string id = call.sandbox_id();
  const model::IdempotencyKey key = call.idempotency_key("");
  co_return accepted(co_await call.services.sandboxes.remove(key, id));
}

Task<http::Response> list_sandboxes(const Call& call) {
  const Paging paging(call, "sandboxes");
  auto position = sys::decode<store::SandboxPosition>(paging.position().value_or("{}"));
  const control::SandboxPage page =
      co_await call.services.sandboxes.list(call.tenant, std::move(position), paging.limit());
  json::array data;
  for (const model::Sandbox& sandbox : page.sandboxes) data.push_back(view(sandbox));
  std::optional<std::string> next;
  if (page.more)
    next = sys::encode(store::SandboxPosition{page.sandboxes.back().created_at, page.sandboxes.back().id});
  co_return json_response(200, paging.page(std::move(data), next));
}

Task<http::Response> get_sandbox(const Call& call) {
  const std::string id = call.sandbox_id();
  const model::Sandbox sandbox = co_await call.services.sandboxes.get(call.tenant, id);
  co_return json_response(200, view(sandbox));
}

Task<http::Response> get_operation(const Call& call) {
  const std::string id = call.id("operation_id", "op_");
  const control::OperationStatus status = co_await call.services.sandboxes.operation(call.tenant, id);
  co_return json_response(200, view(status));
}

Task<http::Response> get_status(const Call& call) {
  const model::NodeStatus status = co_await call.services.node.status();
  co_return json_response(200, sys::to_json(status));
}

}  // namespace paddock::api::native
