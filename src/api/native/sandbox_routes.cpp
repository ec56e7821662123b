#include "api/native/errors.h"
#include "api/native/idle_policy.h"
#include "api/native/network_policy.h"
#include "api/native/routes.h"
#include "api/native/views.h"
#include "api/native/volume_routes.h"
#include "api/paging.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::api::native {
namespace {

struct CreateSandboxBody {
  std::optional<std::string> runtime;
  std::optional<std::string> name;
  model::Environment env;
  model::Metadata metadata;
  model::Resources resources;
  json::value network_policy;
  std::optional<std::string> snapshot_id;
  bool memory = true;
  json::value volume_mounts;
};
BOOST_DESCRIBE_STRUCT(CreateSandboxBody, (),
                      (runtime, name, env, metadata, resources, network_policy, snapshot_id, memory,
                       volume_mounts))

enum class PolicyMode : std::uint8_t { set, inherit_template_default };
BOOST_DESCRIBE_ENUM(PolicyMode, set, inherit_template_default)

struct PolicyUpdate {
  std::optional<PolicyMode> mode;
  json::value policy;

  bool sets() const {
    if (!mode) sys::throw_wrong_shape("mode", R"("set" or "inherit_template_default")");
    return mode == PolicyMode::set;
  }
};
BOOST_DESCRIBE_STRUCT(PolicyUpdate, (), (mode, policy))

struct UpdateSandboxBody {
  std::optional<model::Metadata> metadata;
  std::optional<PolicyUpdate> network_policy;
  std::optional<PolicyUpdate> auto_lifecycle;
  std::optional<model::Resources> resources;
};
BOOST_DESCRIBE_STRUCT(UpdateSandboxBody, (), (metadata, network_policy, auto_lifecycle, resources))

control::SandboxUpdate parse_update(const json::value& source, const http::Headers& headers) {
  auto body = sys::from_json<UpdateSandboxBody>(source);
  control::SandboxUpdate update{.metadata = std::move(body.metadata), .resources = body.resources};
  // No template has policies of its own, so the default allows no traffic.
  if (const auto& change = body.network_policy)
    update.network = change->sets() ? parse_network_policy(change->policy) : model::NetworkPolicy();
  if (const auto& change = body.auto_lifecycle)
    update.idle = change->sets() ? parse_auto_lifecycle(change->policy) : model::IdlePolicy();
  if (const auto tag = headers.find("if-match"); tag && *tag != "*")
    std::erase(update.if_network_revision.emplace(*tag), '"');
  return update;
}

model::SandboxRequest parse_sandbox_request(const json::value& source) {
  auto body = sys::from_json<CreateSandboxBody>(source);
  const json::value* reference = source.as_object().if_contains("template");
  const bool has_template = reference != nullptr && reference->is_string();
  if (!has_template && !body.snapshot_id) sys::throw_wrong_shape("template", "a string");
  // A snapshot brings its own template, and its id will do for one's name.
  const std::string template_ref = has_template ? std::string(reference->get_string()) : "base";
  if (!body.snapshot_id && sys::is_id(template_ref, "snap_")) body.snapshot_id = template_ref;
  if (body.snapshot_id && !sys::is_id(*body.snapshot_id, "snap_"))
    throw Error(ErrorKind::invalid, "`snapshot_id` must be \"snap_\" and a UUID")
        .with("field", "snapshot_id");
  if (body.snapshot_id) body.snapshot_id = sys::to_lower(*body.snapshot_id);
  // Any of SPACE's runtimes is accepted, and the sandbox's `engine` says what really runs it.
  constexpr std::array kRuntimes{"firecracker", "fc", "cloud-hypervisor", "ch", "gvisor", "gv"};
  if (body.runtime && std::ranges::find(kRuntimes, *body.runtime) == kRuntimes.end()) {
    sys::throw_wrong_shape("runtime", "a known runtime, such as \"fc\",");
  }
  model::SandboxRequest request{.template_ref = template_ref,
                                .name = std::move(body.name),
                                .env = std::move(body.env),
                                .metadata = std::move(body.metadata),
                                .resources = body.resources,
                                .network = body.network_policy.is_null()
                                               ? model::NetworkPolicy()
                                               : parse_network_policy(body.network_policy),
                                .idle = parse_idle_fields(source).value_or(model::IdlePolicy()),
                                .snapshot_id = std::move(body.snapshot_id),
                                .with_memory = body.memory};
  // Not among those: if it threw there, g++ 12 would destroy `ingress` twice.
  request.mounts = parse_volume_mounts(body.volume_mounts);
  return request;
}

control::SandboxFilter parse_filter(const Call& call) {
  constexpr std::string_view kPrefix = "metadata.";
  control::SandboxFilter filter;
  for (const auto& [name, value] : call.request.query) {
    if (name.starts_with(kPrefix)) {
      filter.metadata.emplace(name.substr(kPrefix.size()), value);
    } else if (name.starts_with("metadata")) {  // Ignored, it would list everything, perhaps for a delete.
      throw Error(ErrorKind::invalid, "a filter on metadata is written `metadata.KEY=VALUE`");
    }
  }
  const std::optional<std::string> states = call.query("state");
  if (!states) return filter;
  for (const std::string_view name : sys::split(*states, ',')) {
    model::SandboxState& state = filter.states.emplace_back();
    if (!boost::describe::enum_from_string(std::string(name).c_str(), state)) {
      throw Error(ErrorKind::invalid, "{} is not a state: `state` takes {}", sys::quote(name),
                  sys::names_of<model::SandboxState>())
          .with("field", "state");
    }
    if (std::ranges::count(filter.states, state) > 1) filter.states.pop_back();
  }
  return filter;
}

}  // namespace

Task<http::Response> create_sandbox(const Call& call) {
  model::SandboxRequest request = parse_sandbox_request(co_await call.json_body());
  if (request.snapshot_id) call.note("snapshot_id", *request.snapshot_id);
  const model::IdempotencyKey key = call.idempotency_key(sys::encode(request));
  co_return accepted(co_await call.services.sandboxes.create(key, std::move(request)));
}

Task<http::Response> update_sandbox(const Call& call) {
  const std::string id = call.sandbox_id();
  control::SandboxUpdate update = parse_update(co_await call.json_body(), call.request.headers);
  const model::IdempotencyKey key = call.idempotency_key(sys::encode(update));
  co_return accepted(co_await call.services.updates.update(key, id, std::move(update)));
}

Task<http::Response> delete_sandbox(const Call& call) {
  const std::string id = call.sandbox_id();
  const model::IdempotencyKey key = call.idempotency_key("");
  co_return accepted(co_await call.services.sandboxes.remove(key, id));
}

Task<http::Response> list_sandboxes(const Call& call) {
  control::SandboxFilter filter = parse_filter(call);
  const Paging paging(call, "sandboxes " + sys::encode(filter));
  auto position = sys::decode<store::Position>(paging.position().value_or("{}"));
  const control::Page<model::Sandbox> page = co_await call.services.sandboxes.list(
      call.tenant, std::move(position), paging.limit(), std::move(filter));
  co_return json_response(200, page_view(paging, page));
}

Task<http::Response> get_sandbox(const Call& call) {
  const std::string id = call.sandbox_id();
  const model::Sandbox sandbox = co_await call.services.sandboxes.get(call.tenant, id);
  co_return json_response(200, view(sandbox));
}

Task<http::Response> get_operation(const Call& call) {
  const std::string id = call.id("operation_id", "op_");
  const control::OperationStatus status = co_await call.services.operations.get(call.tenant, id);
  co_return json_response(200, view(status));
}

Task<http::Response> get_status(const Call& call) {
  const model::NodeStatus status = co_await call.services.node.status();
  // The rest would tell what other tenants are doing.
  if (call.caller.role != model::Role::owner)
    co_return json_response(200, json::object{{"engine", status.engine}});
  co_return json_response(200, sys::to_json(status));
}

}  // namespace paddock::api::native
