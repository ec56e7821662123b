#include "api/e2b/new_sandbox.h"
#include "api/e2b/routes.h"
#include "api/e2b/sandbox_views.h"
#include "api/e2b/template_names.h"
#include "http/client.h"
#include "model/limits.h"
#include "sys/text.h"

namespace paddock::api::e2b {
namespace {

using model::OperationKind;

constexpr std::int64_t kUsualTimeout = 300;
constexpr std::int64_t kOlderUsualTimeout = 15;  // On the routes from before /v2.

// Each route reads only its own.
struct ActionOptions {
  bool memory = true;
  std::int64_t count = 1;
  std::uint32_t duration = kOlderUsualTimeout;
  bool requireHealthyGuest = false;  // NOLINT(readability-identifier-naming)
};
BOOST_DESCRIBE_STRUCT(ActionOptions, (), (memory, count, duration, requireHealthyGuest))

// One that the native API has only frozen shows as paused too, but still has its VM and its lease.
bool is_on_disk(const model::Sandbox& sandbox) {
  return is_shown_as("paused", sandbox.state) && !model::has_vm(sandbox.state);
}

Task<http::Response> get_health(const Call& /*call*/) { co_return no_content(); }

Task<> await_start(const Call& call, control::OperationStatus status) {
  co_await succeed(call, std::move(status));
}

// Its client never learns of it, and it holds nothing.
Task<> remove_if_failed(const Call& call, std::string id) {
  const std::shared_ptr<control::Presence> presence = call.services.roster.find_anywhere(id);
  const model::IdempotencyKey unique{.tenant = call.tenant};
  if (presence && presence->state == model::SandboxState::failed)
    co_await call.services.sandboxes.remove(unique, id);
}

template <std::int64_t UsualTimeout>
Task<http::Response> create_sandbox(const Call& call) {
  const json::object body = co_await read_object(call);
  model::Sandbox made;
  made.request = co_await parse_new_sandbox(call, body, UsualTimeout);
  const model::IdempotencyKey key = key_of(call, json::serialize(body));
  control::OperationStatus status;
  try {
    status = co_await call.services.sandboxes.create(key, made.request);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found) throw;
    throw Error(ErrorKind::invalid, "{}", error.what());  // To E2B, only the template can be not found.
  }
  made.id = status.operation.sandbox_id;
  Task<> starting = await_start(call, std::move(status));
  co_await sys::on_failure(std::move(starting), remove_if_failed(call, made.id));
  co_return json_response(201, connection_view(call, made));
}

Task<http::Response> get_sandbox(const Call& call) {
  const model::Sandbox sandbox = co_await shown_sandbox(call);
  co_return json_response(200, co_await detail_view(call, sandbox));
}

// Like a query of its own, whose keys and values are encoded once more.
std::map<std::string, std::string> metadata_filter_in(const std::string& text) {
  std::map<std::string, std::string> metadata;
  const std::string pairs = http::decode_from_url(text);
  for (const std::string_view pair : sys::split(pairs, '&')) {
    const std::vector<std::string_view> parts = sys::split(pair, '=');
    if (parts.size() != 2) throw Error(ErrorKind::invalid, "`metadata` must be KEY=VALUE pairs, joined by &");
    metadata[http::decode_from_url(parts[0])] = http::decode_from_url(parts[1]);
  }
  return metadata;
}

Task<control::SandboxFilter> filter_of(const Call& call, std::string usual_states) {
  control::SandboxFilter filter;
  const std::string states = call.query("state").value_or(usual_states);
  for (const std::string_view name : sys::split(states.empty() ? usual_states : states, ',')) {
    for (const model::SandboxState state : states_shown_as(name)) {
      if (std::ranges::count(filter.states, state) == 0) filter.states.push_back(state);
    }
  }
  if (const std::string text = call.query("metadata").value_or(""); !text.empty())
    filter.metadata = metadata_filter_in(text);
  if (const auto time = call.query("startedAfter")) {
    filter.created_after = sys::parse_rfc3339(*time);
    if (!filter.created_after) throw Error(ErrorKind::invalid, "`startedAfter` must be a time in RFC 3339");
  }
  const std::string order = call.query("order").value_or("desc");
  if (order != "asc" && order != "desc")
    throw Error(ErrorKind::invalid, R"(`order` must be "asc" or "desc")");
  filter.oldest_first = order == "asc";
  if (const auto name = call.query("template"))
    filter.template_name = model::template_name_in(co_await template_ref_of(call, *name));
  co_return filter;
}

template <bool WithPaused>
Task<http::Response> list_sandboxes(const Call& call) {
  const control::SandboxFilter filter = co_await filter_of(call, WithPaused ? "running,paused" : "running");
  const Paging paging = paging_of(call, "E2B sandboxes " + sys::encode(filter));
  const auto position = sys::decode<store::Position>(paging.position().value_or("{}"));
  const control::Page<model::Sandbox> page =
      co_await call.services.sandboxes.list(call.tenant, position, paging.limit(), filter);
  json::array items;
  for (const model::Sandbox& sandbox : page.records) items.push_back(co_await listed_view(call, sandbox));
  http::Response response = page_response(paging, std::move(items), position_after(page));
  response.headers.add("x-total-running", std::to_string(call.services.roster.count_running(call.tenant)));
  co_return response;
}

Task<http::Response> kill_sandbox(const Call& call) {
  const std::string id = sandbox_in_path(call);
  if (call.services.roster.find(call.tenant, id)->state == model::SandboxState::deleting)
    throw Error(ErrorKind::not_found, "sandbox {} is already being deleted", id);
  const model::IdempotencyKey key = key_of(call);
  co_await call.services.sandboxes.remove(key, id);
  co_return no_content();
}

// Only one that boots anew can grow.
Task<> resize_paused(const Call& call, std::string id, model::Resources resources, bool keeps_memory) {
  if (!resources.vcpu && !resources.memory_mib) co_return;
  model::resolve_size(resources, call.services.settings.largest);  // Before its memory is given up.
  const model::Order plain;
  if (!keeps_memory) co_await act(call, id, OperationKind::stop_sandbox, plain);
  const model::IdempotencyKey unique{.tenant = call.tenant};
  const control::SandboxUpdate update{.resources = resources};
  co_await call.services.updates.update(unique, id, update);
}

template <std::int64_t UsualTimeout>
Task<http::Response> connect_to_sandbox(const Call& call) {
  const json::object body = co_await read_object(call);
  const model::Order order{.with_memory = sys::from_json<ActionOptions>(body).memory,
                           .lease_ms = timeout_ms_in(body, UsualTimeout)};
  const model::Sandbox before = co_await shown_sandbox(call);
  const bool has_failed = before.state == model::SandboxState::failed;
  if (has_failed && order.with_memory) {
    throw Error(ErrorKind::conflict, "{}; resume it with `reboot` to boot from its disk",
                model::not_running(before.id, before.state, before.failure).what())
        .with("e2b_code", "sandbox_snapshot_guest_agent_unresponsive");
  }
  // First, so that the lease cannot end between the look at its state and the answer.
  const control::Renewal renewal{order.lease_ms, true, call.caller.key_id};
  const model::Sandbox sandbox = co_await call.services.updates.renew(call.tenant, before.id, renewal);
  const bool runs = call.services.roster.runs(call.tenant, sandbox.id);
  if (!runs && is_shown_as("paused", before.state))
    co_await resize_paused(call, sandbox.id, resources_in(body), order.with_memory);
  const OperationKind kind = has_failed ? OperationKind::start_sandbox : OperationKind::wake_sandbox;
  if (!runs) co_await act(call, sandbox.id, kind, order);
  co_return json_response(runs && !call.route.ends_with("/resume") ? 200 : 201,
                          connection_view(call, sandbox));
}

Task<http::Response> renew_sandbox(const Call& call, control::Renewal renewal) {
  const model::Sandbox sandbox = co_await shown_sandbox(call);
  if (is_on_disk(sandbox))
    throw Error(ErrorKind::not_found, "sandbox {} is paused, and has no timeout (connect to it)", sandbox.id);
  co_await call.services.updates.renew(call.tenant, sandbox.id, std::move(renewal));
  co_return no_content();
}

Task<http::Response> set_timeout(const Call& call) {
  const json::object body = co_await read_object(call);
  const control::Renewal renewal{.lease_ms = timeout_ms_in(body, -1, 0)};
  co_return co_await renew_sandbox(call, renewal);
}

Task<http::Response> refresh_sandbox(const Call& call) {
  const auto options = co_await read_as<ActionOptions>(call);
  const control::Renewal renewal{.lease_ms = options.duration * 1000L, .only_extends = true};
  co_return co_await renew_sandbox(call, renewal);
}

Task<http::Response> set_retention(const Call& call) {
  const json::object body = co_await read_object(call);
  control::Renewal renewal;
  renewal.retention_ms.emplace(retention_ms_in(body));
  const model::Sandbox sandbox = co_await shown_sandbox(call);
  co_await call.services.updates.renew(call.tenant, sandbox.id, renewal);
  co_return no_content();
}

Task<http::Response> pause_sandbox(const Call& call) {
  const auto options = co_await read_as<ActionOptions>(call);
  const model::Sandbox sandbox = co_await shown_sandbox(call);
  if (is_on_disk(sandbox)) throw Error(ErrorKind::conflict, "sandbox {} is already paused", sandbox.id);
  // Without its memory, a guest that cannot write out its caches would lose them.
  if ((options.requireHealthyGuest || !options.memory) && sandbox.state == model::SandboxState::running)
    co_await call.services.guests.stats(call.tenant, sandbox.id);
  const model::Order order{.with_memory = options.memory};
  co_await act(call, sandbox.id, OperationKind::suspend_sandbox, order);
  co_return no_content();
}

Task<http::Response> fork_sandbox(const Call& call) {
  const json::object body = co_await read_object(call);
  model::Sandbox sandbox = co_await shown_sandbox(call);
  if (is_shown_as("paused", sandbox.state))
    throw Error(ErrorKind::conflict, "sandbox {} is paused (connect to it first)", sandbox.id);
  model::IdlePolicy idle = sandbox.request.idle;
  idle.lease = idle.lease.value_or(model::Lease());
  idle.lease->length_ms = timeout_ms_in(body, kUsualTimeout);
  const model::Order order{
      .fork = model::ForkOrder{.count = sys::from_json<ActionOptions>(body).count, .idle = idle}};
  const control::Renewal for_the_children{.token_holder = call.caller.key_id};
  co_await call.services.updates.renew(call.tenant, sandbox.id, for_the_children);
  const model::Operation operation = co_await act(call, sandbox.id, OperationKind::fork_sandbox, order);
  json::array results;
  for (const model::ForkResult& child : operation.children) {
    if (child.problem) {
      const Error error = child.problem->to_error();
      results.push_back(
          json::object{{"error", json::object{{"code", status_of(error)}, {"message", error.what()}}}});
    } else {
      sandbox.id = child.sandbox_id.value();
      results.push_back(json::object{{"sandbox", connection_view(call, sandbox)}});
    }
  }
  co_return json_response(201, json::value(std::move(results)));
}

}  // namespace

std::span<const Route> sandbox_routes() {
  using enum Credential;
  static constexpr auto kRoutes = std::to_array<Route>({
      {"POST", "/v2/sandboxes", api_key, create_sandbox<kUsualTimeout>},
      {"POST", "/sandboxes", api_key, create_sandbox<kOlderUsualTimeout>},
      {"GET", "/v2/sandboxes", api_key, list_sandboxes<true>},
      {"GET", "/sandboxes", api_key, list_sandboxes<false>},
      {"GET", "/sandboxes/{sandbox_id}", api_key, get_sandbox},
      {"DELETE", "/sandboxes/{sandbox_id}", api_key, kill_sandbox},
      {"POST", "/v2/sandboxes/{sandbox_id}/connect", api_key, connect_to_sandbox<kUsualTimeout>},
      {"POST", "/sandboxes/{sandbox_id}/connect", api_key, connect_to_sandbox<kUsualTimeout>},
      {"POST", "/sandboxes/{sandbox_id}/resume", api_key, connect_to_sandbox<kOlderUsualTimeout>},
      {"POST", "/sandboxes/{sandbox_id}/timeout", api_key, set_timeout},
      {"POST", "/sandboxes/{sandbox_id}/refreshes", api_key, refresh_sandbox},
      {"PUT", "/sandboxes/{sandbox_id}/paused-retention", api_key, set_retention},
      {"POST", "/sandboxes/{sandbox_id}/pause", api_key, pause_sandbox},
      {"POST", "/sandboxes/{sandbox_id}/fork", api_key, fork_sandbox},
      {"GET", "/health", none, get_health},
  });
  return kRoutes;
}

}  // namespace paddock::api::e2b
