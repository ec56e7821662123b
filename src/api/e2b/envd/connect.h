#pragma once

#include "api/call.h"

// The Connect protocol, with its JSON codec.
namespace paddock::api::e2b {

std::string message_frame(std::string_view json_text);
std::string end_frame();
std::string end_frame(const Error& error);

// The detail `connect` overrides the code of the error's kind.
http::Response unary_error(const Error& error);

bool is_stream_call(const http::Request& request);
http::Response stream_response(std::string first_frames);

// The messages of a request, as they arrive.
class FrameReader {
 public:
  // `body` gives nothing at its end.
  explicit FrameReader(std::function<Task<std::string>()> body, std::size_t limit = kMaxBody)
      : body_(std::move(body)), limit_(limit) {}

  // Empty after the last.
  Task<std::optional<json::value>> next();

 private:
  std::function<Task<std::string>()> body_;
  std::size_t limit_;  // Of a message.
  std::string buffer_;
};

// The request of a call that has only one.
Task<json::value> read_message(http::Request& request, std::size_t limit = kMaxBody);

// From the request's headers.
std::optional<std::chrono::milliseconds> timeout_of(const http::Request& request);

// When a stream must next say something, and when it must end.
class StreamClock {
 public:
  StreamClock(const http::Request& request, bool has_deadline);

  // Throws once the deadline has passed.
  Deadline next_wake() const;

 private:
  Duration keepalive_;
  Deadline deadline_ = kUntilCancelled;
};

Error deadline_exceeded();

// If `body` fails, this ends the stream with its error. If the sandbox has gone, the stream is cut instead,
// which makes the SDKs ask why.
Task<> finish_stream(Task<> body, const http::BodyWriter& write);

}  // namespace paddock::api::e2b
