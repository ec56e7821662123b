#include "api/native/errors.h"
#include "api/native/event_stream.h"
#include "api/native/routes.h"
#include "api/native/views.h"
#include "api/paging.h"
#include "http/sse.h"

// The events of an operation, and of a sandbox.
namespace paddock::api::native {
namespace {

bool is_last(const model::Event& event, const store::EventQuery& query) {
  const json::value* state = event.details.as_object().if_contains("state");
  return event.ends_operation && (query.operation_id || (state != nullptr && *state == "deleted"));
}

Task<> stream_history(control::Operations& operations, store::EventQuery query, bool follows,
                      const http::BodyWriter& write) {
  for (bool ended = false; !ended;) {
    std::string text = http::sse_comment("keep-alive");
    try {
      const Deadline deadline = follows ? after(kKeepAliveInterval) : Clock::now();
      const std::vector<model::Event> events = co_await operations.events(query, deadline);
      if (events.empty() && !follows) co_return;
      if (!events.empty()) text.clear();
      for (const model::Event& event : events) {
        text += http::sse_event(event.type, json::serialize(view(event)),
                                query.operation_id ? event.sequence : event.position);
        query.after_position = event.position;
        ended = ended || is_last(event, query);
      }
    } catch (const Error& error) {
      text = http::sse_event("operation.error", json::serialize(error_frame(error)));
      ended = true;
    }
    co_await write(text);
  }
}

http::Response history_response(const Call& call, const store::EventQuery& query, bool follows) {
  http::Response response = event_stream_response();
  response.stream = [&operations = call.services.operations, query, follows](const http::BodyWriter& write) {
    return stream_history(operations, query, follows, write);
  };
  return response;
}

}  // namespace

Task<http::Response> list_operation_events(const Call& call) {
  const std::string id = call.id("operation_id", "op_");
  const Paging paging(call, "events of " + id);
  const control::OperationStatus status = co_await call.services.operations.get(call.tenant, id);
  const model::Operation& operation = status.operation;
  store::EventQuery query{.tenant = call.tenant,
                          .sandbox_id = operation.sandbox_id,
                          .after_position = operation.created_at.time_since_epoch().count() - 1,
                          .operation_id = id,
                          .after_sequence = sys::decode<std::int64_t>(paging.position().value_or("0"))};
  const bool wants_stream = call.request.headers.lists("accept", http::kEventStreamType);
  if (wants_stream)
    query.after_sequence =
        std::max(query.after_sequence, static_cast<std::int64_t>(last_event_id(call.request)));
  query.limit = static_cast<std::int64_t>(paging.limit()) + 1;
  std::vector<model::Event> events = co_await call.services.operations.events(query, Clock::now());
  if (wants_stream) co_return history_response(call, query, !operation.completed_at || !events.empty());

  std::optional<std::string> next;
  if (events.size() > paging.limit()) {
    events.pop_back();
    next = std::to_string(events.back().sequence);
  }
  json::array data;
  for (const model::Event& event : events) data.push_back(view(event));
  co_return json_response(200, paging.page(std::move(data), next));
}

Task<http::Response> stream_lifecycle_events(const Call& call) {
  const store::EventQuery query{.tenant = call.tenant,
                                .sandbox_id = call.sandbox_id(),
                                .after_position = static_cast<std::int64_t>(last_event_id(call.request))};
  co_await call.services.sandboxes.get(query.tenant, query.sandbox_id);
  co_return history_response(call, query, call.query_flag("follow").value_or(true));
}

}  // namespace paddock::api::native
