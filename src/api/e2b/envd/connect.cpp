#include "api/e2b/envd/connect.h"

#include <boost/endian/conversion.hpp>

#include "api/e2b/wire.h"
#include "sys/text.h"

namespace paddock::api::e2b {
namespace {

constexpr std::string_view kStreamType = "application/connect+json";
constexpr std::size_t kFrameHead = 5;
constexpr char kEndFlag = 2;

std::string frame_of(char flag, std::string_view payload) {
  std::string frame(kFrameHead, flag);
  boost::endian::store_big_u32(reinterpret_cast<unsigned char*>(&frame[1]), payload.size());
  return frame.append(payload);
}

std::pair<int, std::string_view> connect_code_of(const Error& error) {
  constexpr std::array<std::pair<int, std::string_view>, 11> kCodes{{{400, "invalid_argument"},
                                                                     {401, "unauthenticated"},
                                                                     {403, "permission_denied"},
                                                                     {404, "not_found"},
                                                                     {409, "already_exists"},
                                                                     {429, "resource_exhausted"},
                                                                     {503, "unavailable"},
                                                                     {504, "deadline_exceeded"},
                                                                     {400, "failed_precondition"},
                                                                     {501, "unimplemented"},
                                                                     {500, "internal"}}};
  std::string_view stated = error.detail("connect");
  int status = status_of(error);
  if (error.detail("reason") == "user_not_found") status = 401;
  if (status == 405) stated = "unimplemented";
  if (status == 413) status = 400;
  // The SDKs would take the first for a folder that is there, and the second for a rate limit.
  if (stated.empty() && (status == 409 || status == 507)) stated = "failed_precondition";
  const auto* found = std::ranges::find_if(kCodes, [&](const auto& code) {
    return stated.empty() ? code.first == status : code.second == stated;
  });
  return found == kCodes.end() ? kCodes.back() : *found;
}

void require_within(std::size_t size, std::size_t limit) {
  if (size > limit) throw Error(ErrorKind::too_large, "a message may have at most {} MiB", limit / kMiB);
}

json::object connect_error_of(const Error& error) {
  return {{"code", connect_code_of(error).second}, {"message", error.what()}};
}

}  // namespace

std::string message_frame(std::string_view json_text) { return frame_of(0, json_text); }

std::string end_frame() { return frame_of(kEndFlag, "{}"); }

std::string end_frame(const Error& error) {
  return frame_of(kEndFlag, json::serialize(json::object{{"error", connect_error_of(error)}}));
}

http::Response unary_error(const Error& error) {
  return json_response(connect_code_of(error).first, connect_error_of(error));
}

bool is_stream_call(const http::Request& request) {
  return request.headers.lists("content-type", kStreamType);
}

http::Response stream_response(std::string first_frames) {
  http::Response response{.body = std::move(first_frames)};
  response.headers.add("content-type", std::string(kStreamType));
  return response;
}

Task<std::optional<json::value>> FrameReader::next() {
  for (;;) {
    if (buffer_.size() >= kFrameHead) {
      const std::size_t size =
          boost::endian::load_big_u32(reinterpret_cast<const unsigned char*>(&buffer_[1]));
      if (buffer_[0] != 0) throw Error(ErrorKind::invalid, "a request's frames must be plain messages");
      require_within(size, limit_);
      if (buffer_.size() >= kFrameHead + size) {
        json::value message = sys::parse_json(std::string_view(buffer_).substr(kFrameHead, size));
        buffer_.erase(0, kFrameHead + size);
        co_return message;
      }
    }
    const std::string more = co_await body_();
    if (more.empty() && buffer_.empty()) co_return std::nullopt;
    if (more.empty()) throw Error(ErrorKind::invalid, "the request ends inside a frame");
    buffer_ += more;
  }
}

Task<json::value> read_message(http::Request& request, std::size_t limit) {
  for (std::string body; request.headers.lists("content-type", "application/json");) {
    const std::string more = co_await request.read_some();
    if (more.empty()) co_return sys::parse_json(body);
    require_within(body.append(more).size(), limit);
  }
  if (!is_stream_call(request))
    throw Error(ErrorKind::wrong_media_type, "this server has Connect's JSON codec, and not the binary one");
  FrameReader frames(request.read_some, limit);
  std::optional<json::value> message = co_await frames.next();
  const std::optional<json::value> another = co_await frames.next();
  if (!message || another) throw Error(ErrorKind::invalid, "this call takes one message");
  co_return std::move(*message);
}

std::optional<std::chrono::milliseconds> timeout_of(const http::Request& request) {
  const std::optional<std::string_view> text = request.headers.find("connect-timeout-ms");
  const auto number = sys::parse_number<std::int64_t>(text.value_or("0"));
  if (number.value_or(-1) < 0 || *number > 9'999'999'999)
    throw Error(ErrorKind::invalid, "Connect-Timeout-Ms must be a number of at most 10 digits");
  return *number > 0 ? std::optional(*number * 1ms) : std::nullopt;
}

StreamClock::StreamClock(const http::Request& request, bool has_deadline) {
  const auto seconds =
      sys::parse_number<std::uint16_t>(request.headers.find("keepalive-ping-interval").value_or(""));
  keepalive_ = std::max<int>(seconds.value_or(90), 1) * 1s;
  if (const auto timeout = timeout_of(request); timeout && has_deadline) deadline_ = after(*timeout);
}

Deadline StreamClock::next_wake() const {
  if (Clock::now() >= deadline_) throw deadline_exceeded();
  return std::min(deadline_, after(keepalive_));
}

Error deadline_exceeded() {
  return Error(ErrorKind::invalid, "context deadline exceeded").with("connect", "deadline_exceeded");
}

Task<> finish_stream(Task<> body, const http::BodyWriter& write) {
  std::string ending;
  try {
    co_await std::move(body);
    co_return;
  } catch (const Error& error) {
    if (error.detail("reason") == "sandbox_not_running" || error.kind() == ErrorKind::unavailable)
      throw Error(ErrorKind::unavailable, "{}", error.what());
    ending = end_frame(error);
  }
  co_await write(ending);
}

}  // namespace paddock::api::e2b
