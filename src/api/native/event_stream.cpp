#include "api/native/event_stream.h"

#include "api/native/errors.h"
#include "api/native/views.h"
#include "http/sse.h"
#include "sys/crypto.h"
#include "sys/text.h"

namespace paddock::api::native {
namespace {

// An event's id is its chunk's number, and none of those is this large.
constexpr std::uint64_t kFirstForeignId = std::uint64_t{1} << 53;

std::string frame(std::string_view type, const json::object& fields,
                  std::optional<std::uint64_t> id = std::nullopt) {
  json::object data{{"type", type}};
  data.insert(fields.begin(), fields.end());
  return http::sse_event(type, json::serialize(data), id);
}

std::string closed_frame(const char* reason) { return frame("closed", json::object{{"reason", reason}}); }

// Turns one attachment's process events into SSE.
class EventStream {
 public:
  EventStream(std::string process_id, std::unique_ptr<model::ProcessStream> events, std::uint64_t after_id)
      : process_id_(std::move(process_id)), events_(std::move(events)), after_id_(after_id) {}

  Task<> run(const http::BodyWriter& write) {
    while (!ended_) {
      std::string text;
      try {
        const std::optional<model::ProcessEvent> event = co_await events_->next(after(kKeepAliveInterval));
        text = event ? std::visit([this](const auto& e) { return render(e); }, *event)
                     : http::sse_comment("keep-alive");
      } catch (const Error& error) {
        text = frame("error", error_frame(error)) + closed_frame("error");
        ended_ = true;
      }
      co_await write(text);
    }
  }

 private:
  std::string render(const model::ProcessStarted& started) const {
    return frame("process_started", {{"process_id", process_id_}, {"pid", started.pid}});
  }

  std::string render(const model::OutputGap& gap) {
    truncated_ = truncated_ || gap.lost;
    const char* reason = after_id_ >= kFirstForeignId ? "cursor_replay_unavailable" : "cursor_out_of_window";
    return frame("resync_required", json::object{{"reason", reason}}, gap.next_seq - 1);
  }

  std::string render(const model::OutputChunk& chunk) {
    if (!first_output_at_) first_output_at_ = Clock::now();
    // Written directly, as base64 needs no escaping and this is where nearly all the bytes go.
    const char* type = chunk.stream == model::OutputStream::out ? "stdout" : "stderr";
    std::string data = fmt::format(R"({{"type":"{}","seq":{},"data_base64":")", type, chunk.seq);
    sys::append_base64(data, chunk.data);
    return http::sse_event(type, data.append("\"}"), chunk.seq);
  }

  std::string render(const model::ProcessExit& exit) {
    ended_ = true;
    json::object fields{{"process_id", process_id_},
                        {"exit_code", exit.exit_code},
                        {"status", sys::name_of(exit.status)},
                        {"output_truncated", truncated_}};
    if (exit.output_open) fields["output_open"] = true;
    if (exit.cause) fields["cause"] = sys::name_of(*exit.cause);
    const Duration waited = first_output_at_.value_or(Clock::now()) - attached_at_;
    return http::sse_comment(guest_timing(waited)) + frame("process_exited", fields) +
           closed_frame("backend_closed");
  }

  std::string process_id_;
  std::unique_ptr<model::ProcessStream> events_;
  std::uint64_t after_id_;
  Deadline attached_at_ = Clock::now();
  std::optional<Deadline> first_output_at_;
  bool truncated_ = false;
  bool ended_ = false;
};

}  // namespace

http::Response event_stream_response() {
  http::Response response;
  response.headers.add("content-type", std::string(http::kEventStreamType));
  response.headers.add("cache-control", "no-cache");
  return response;
}

std::uint64_t last_event_id(const http::Request& request) {
  const auto id = sys::parse_number<std::int64_t>(request.headers.find("last-event-id").value_or("0"));
  if (!id || *id < 0) throw Error(ErrorKind::invalid, "`Last-Event-ID` must be a number from 0 to 2^63-1");
  return *id;
}

Task<http::Response> open_event_stream(const Call& call, const model::Session& session) {
  const std::uint64_t after_id = last_event_id(call.request);
  std::unique_ptr<model::ProcessStream> events = co_await call.services.commands.attach(session, after_id);
  const auto stream = std::make_shared<EventStream>(session.id, std::move(events), after_id);

  http::Response response = event_stream_response();
  response.body = frame(
      "attached",
      {{"session_id", session.id}, {"route_generation", 1}, {"current_node_id", call.services.node.id()}});
  response.stream = [stream](const http::BodyWriter& write) { return stream->run(write); };
  co_return response;
}

}  // namespace paddock::api::native
