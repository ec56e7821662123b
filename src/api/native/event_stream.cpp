#include "api/native/event_stream.h"

#include "api/native/frames.h"
#include "http/sse.h"
#include "sys/text.h"

namespace paddock::api::native {
namespace {

std::string as_event(const Frame& frame) {
  return frame.type.empty() ? http::sse_comment(frame.text)
                            : http::sse_event(frame.type, frame.text, frame.id);
}

Task<> write_events(FrameSource& source, const http::BodyWriter& write) {
  while (!source.has_ended()) {
    const Frames frames = co_await source.next();
    std::string text = frames.empty() ? http::sse_comment("keep-alive") : as_event(frames[0]);
    for (std::size_t i = 1; i < frames.size(); ++i) text += as_event(frames[i]);
    co_await write(text);
  }
}

Task<> write_events_until_revoked(control::Sessions& sessions, const model::Session& session,
                                  FrameSource& source, const http::BodyWriter& write) {
  co_await sys::race(write_events(source, write), sessions.wait_until_revoked(session));
  if (source.has_ended()) co_return;
  const std::string farewell = as_event(closed_frame("revoked"));
  co_await write(farewell);
}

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
  const std::shared_ptr<FrameSource> source =
      co_await open_frames(call.services, session, last_event_id(call.request));
  http::Response response = event_stream_response();
  response.body = as_event(attached_frame(call.services, session));
  response.stream = [&sessions = call.services.sessions, session, source](const http::BodyWriter& write) {
    return write_events_until_revoked(sessions, session, *source, write);
  };
  co_return response;
}

}  // namespace paddock::api::native
