#include "api/native/errors.h"
#include "api/native/idle_policy.h"
#include "api/native/network_policy.h"
#include "api/native/routes.h"
#include "api/native/views.h"
#include "sys/text.h"

namespace paddock::api::native {
namespace {

using model::OperationKind;

enum class SnapshotType : std::uint8_t { disk, full };
BOOST_DESCRIBE_ENUM(SnapshotType, disk, full)

struct ActionBody {
  std::optional<bool> memory;
  std::optional<SnapshotType> snapshot_type;
  bool standalone = false;
  std::optional<std::string> label;
  std::optional<std::string> snapshot_name;
  std::optional<bool> auto_restart;
  std::optional<std::string> interval;
  std::optional<std::int64_t> keep;

  bool with_memory(bool usually) const {
    return memory.value_or(snapshot_type ? snapshot_type == SnapshotType::full : usually);
  }
};
BOOST_DESCRIBE_STRUCT(ActionBody, (),
                      (memory, snapshot_type, standalone, label, snapshot_name, auto_restart, interval, keep))

struct ForkBody {
  std::int64_t count = 1;
  std::optional<std::string> name;
  model::Environment env;
  std::optional<model::Metadata> metadata;
  json::value network_policy;
  json::value auto_lifecycle;
  json::value idle_timeout;
  json::value idle_action;
};
BOOST_DESCRIBE_STRUCT(ForkBody, (),
                      (count, name, env, metadata, network_policy, auto_lifecycle, idle_timeout, idle_action))

struct TimeoutBody {
  std::optional<std::string> timeout;
};
BOOST_DESCRIBE_STRUCT(TimeoutBody, (), (timeout))

// SPACE ignores an action's body, so one that is not an object means nothing here either.
Task<ActionBody> read_action_body(const Call& call) {
  const std::string text = co_await call.request.read_body(kMaxBody);
  co_return sys::trim(text).starts_with('{') ? sys::decode<ActionBody>(text) : ActionBody();
}

Task<http::Response> request_action(const Call& call, OperationKind kind, model::Order order) {
  const std::string id = call.sandbox_id();
  const model::IdempotencyKey key = call.idempotency_key(sys::encode(order));
  co_return accepted(co_await call.services.lifecycle.request(key, id, kind, std::move(order)));
}

}  // namespace

Task<http::Response> act_on_sandbox(const Call& call, OperationKind kind) {
  return request_action(call, kind, model::Order());
}

Task<http::Response> act_with_memory_or_not(const Call& call, OperationKind kind) {
  const ActionBody body = co_await read_action_body(call);
  model::Order order{.with_memory = body.with_memory(true)};
  co_return co_await request_action(call, kind, std::move(order));
}

Task<http::Response> checkpoint_sandbox(const Call& call) {
  const ActionBody body = co_await read_action_body(call);
  model::Order order{
      .with_memory = body.with_memory(true), .standalone = body.standalone, .label = body.label};
  co_return co_await request_action(call, OperationKind::checkpoint_sandbox, std::move(order));
}

Task<http::Response> rollback_sandbox(const Call& call) {
  const auto body = sys::from_json<ActionBody>(co_await call.json_body());
  if (!body.snapshot_name) sys::throw_wrong_shape("snapshot_name", "a snapshot's id or label");
  model::Order order{.with_memory = body.with_memory(true),
                     .snapshot = body.snapshot_name,
                     .stays_stopped = body.auto_restart == false};
  co_return co_await request_action(call, OperationKind::rollback_sandbox, std::move(order));
}

Task<http::Response> enable_sandbox_snapshots(const Call& call) {
  const ActionBody body = co_await read_action_body(call);
  model::Order order;
  model::SnapshotSchedule& schedule = order.schedule.emplace();
  if (body.interval) schedule.interval_ms = parse_duration_field(*body.interval, "interval");
  schedule.keep = body.keep.value_or(schedule.keep);
  schedule.with_memory = body.with_memory(false);
  co_return co_await request_action(call, OperationKind::enable_sandbox_snapshots, std::move(order));
}

Task<http::Response> fork_sandbox(const Call& call) {
  const std::string text = co_await call.request.read_body(kMaxBody);
  const json::value source = sys::parse_json(text.empty() ? "{}" : text);
  // With a mistyped `network_policy`, the children would get their parent's secrets.
  auto body = sys::from_json_strictly<ForkBody>(source, "fork");
  model::Order order;
  order.fork = {body.count,          body.name,
                std::move(body.env), std::move(body.metadata),
                std::nullopt,        parse_idle_fields(source)};
  if (!body.network_policy.is_null()) order.fork->network = parse_network_policy(body.network_policy);
  co_return co_await request_action(call, OperationKind::fork_sandbox, std::move(order));
}

Task<http::Response> set_sandbox_timeout(const Call& call) {
  const std::string id = call.sandbox_id();
  const auto body = sys::from_json<TimeoutBody>(co_await call.json_body());
  if (!body.timeout) sys::throw_wrong_shape("timeout", "a duration");
  const std::int64_t timeout_ms = parse_whole_seconds(*body.timeout, "timeout");
  const model::IdempotencyKey key = call.idempotency_key(std::to_string(timeout_ms));
  const control::NewTimeout set = co_await call.services.updates.set_timeout(key, id, timeout_ms);
  co_return json_response(200, json::object{{"sandbox_id", id},
                                            {"idle_timeout", duration_text(set.timeout_ms)},
                                            {"expires_at", time_view(set.expires_at)}});
}

}  // namespace paddock::api::native
