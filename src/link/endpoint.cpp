#include "link/endpoint.h"

#include <array>

#include <nghttp2/nghttp2.h>

#include "sys/error.h"

namespace paddock::link {
namespace {

constexpr std::uint32_t kChannelWindow = 512 * kKiB;
constexpr std::uint32_t kMaxFrame = 64 * kKiB;
constexpr std::size_t kMaxQueuedFrames = 8192;
constexpr std::string_view kPathPrefix = "/v1/";

std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

nghttp2_nv header_field(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

template <class Result>
Result check_http2(Result result) {
  if (result >= 0) return result;
  throw Error(ErrorKind::protocol, "HTTP/2 failed on the link: {}",
              nghttp2_strerror(static_cast<int>(result)));
}

}  // namespace

struct Endpoint::Callbacks {
  static Endpoint& self(void* user_data) { return *static_cast<Endpoint*>(user_data); }

  static int on_header(nghttp2_session* session, const nghttp2_frame* frame, const std::uint8_t* name,
                       std::size_t name_size, const std::uint8_t* value, std::size_t value_size, std::uint8_t,
                       void* user_data) {
    Endpoint& endpoint = self(user_data);
    const std::string_view path = as_text(value, value_size);
    if (endpoint.side_ != Side::guest || as_text(name, name_size) != ":path") return 0;
    if (!path.starts_with(kPathPrefix)) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    auto channel = std::make_shared<Channel>();
    channel->method_ = path.substr(kPathPrefix.size());
    endpoint.calls_.push_back(channel);
    endpoint.add(frame->hd.stream_id, std::move(channel));
    const nghttp2_nv status = header_field(":status", "200");
    const nghttp2_data_provider body{.source = {}, .read_callback = provide_data};
    return nghttp2_submit_response(session, frame->hd.stream_id, &status, 1, &body);
  }

  static int on_data(nghttp2_session* session, std::uint8_t, std::int32_t stream_id, const std::uint8_t* data,
                     std::size_t size, void* user_data) {
    if (Channel* channel = self(user_data).find(stream_id)) {
      channel->incoming_.append(as_text(data, size));
      self(user_data).mark_changed(stream_id);
    }
    // Only channels push back, so one that nobody reads holds up no other.
    return nghttp2_session_consume_connection(session, size);
  }

  static int on_frame(nghttp2_session*, const nghttp2_frame* frame, void* user_data) {
    if (frame->hd.type == NGHTTP2_GOAWAY) self(user_data).peer_gave_up_ = true;
    const bool is_last = frame->hd.type == NGHTTP2_DATA && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
    if (Channel* channel = is_last ? self(user_data).find(frame->hd.stream_id) : nullptr) {
      channel->peer_finished_ = true;
      self(user_data).mark_changed(frame->hd.stream_id);
    }
    return 0;
  }

  static int on_close(nghttp2_session*, std::int32_t stream_id, std::uint32_t, void* user_data) {
    self(user_data).remove(stream_id);
    return 0;
  }

  static ssize_t data_frame_limit(nghttp2_session*, std::uint8_t, std::int32_t, std::int32_t, std::int32_t,
                                  std::uint32_t, void*) {
    return kMaxFrame;  // nghttp2 lowers it to the windows and the peer's setting.
  }

  static ssize_t provide_data(nghttp2_session*, std::int32_t stream_id, std::uint8_t* buffer,
                              std::size_t room, std::uint32_t* flags, nghttp2_data_source*, void* user_data) {
    Channel* channel = self(user_data).find(stream_id);
    if (channel == nullptr || (channel->outgoing_.empty() && !channel->finished_))
      return NGHTTP2_ERR_DEFERRED;
    const std::size_t count = channel->outgoing_.view().copy(reinterpret_cast<char*>(buffer), room);
    channel->outgoing_.drop(count);
    if (channel->finished_ && channel->outgoing_.empty()) *flags |= NGHTTP2_DATA_FLAG_EOF;
    self(user_data).mark_changed(stream_id);
    return static_cast<ssize_t>(count);
  }
};

Endpoint::Endpoint() : Endpoint(Side::host, nullptr) { begin_session(); }
Endpoint::Endpoint(CallHandler on_call) : Endpoint(Side::guest, std::move(on_call)) {}

Endpoint::Endpoint(Side side, CallHandler on_call)
    : side_(side),
      on_call_(std::move(on_call)),
      wire_(side, {.on_data = [this](std::string_view bytes) { receive_http2(bytes); },
                   .on_new_epoch = [this] { begin_session(); }}),
      session_(nullptr, nghttp2_session_del) {}

Endpoint::~Endpoint() {
  for (const auto& [stream_id, channel] : channels_) channel->endpoint_ = nullptr;
}

void Endpoint::begin_session() {
  for (const auto& [stream_id, channel] : channels_) channel->cut_ = true;
  while (!channels_.empty()) remove(channels_.begin()->first);
  calls_.clear();

  nghttp2_session_callbacks* callbacks = nullptr;
  check_http2(nghttp2_session_callbacks_new(&callbacks));
  const std::unique_ptr<nghttp2_session_callbacks, void (*)(nghttp2_session_callbacks*)> callbacks_owner(
      callbacks, nghttp2_session_callbacks_del);
  nghttp2_session_callbacks_set_on_header_callback(callbacks, Callbacks::on_header);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, Callbacks::on_data);
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, Callbacks::on_frame);
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, Callbacks::on_close);
  nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks, Callbacks::data_frame_limit);

  nghttp2_option* options = nullptr;
  check_http2(nghttp2_option_new(&options));
  const std::unique_ptr<nghttp2_option, void (*)(nghttp2_option*)> options_owner(options, nghttp2_option_del);
  nghttp2_option_set_no_auto_window_update(options, 1);
  nghttp2_option_set_no_closed_streams(options, 1);
  // Every reader that leaves early resets a stream, and the guest must not take that for an attack.
  nghttp2_option_set_stream_reset_rate_limit(options, UINT32_MAX, UINT32_MAX);

  nghttp2_session* session = nullptr;
  const auto make = side_ == Side::host ? nghttp2_session_client_new2 : nghttp2_session_server_new2;
  check_http2(make(&session, callbacks, this, options));
  session_.reset(session);

  const std::array<nghttp2_settings_entry, 3> settings{
      {{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kChannelWindow},
       {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, kMaxFrame},
       {NGHTTP2_SETTINGS_ENABLE_PUSH, 0}}};
  check_http2(nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings.data(), settings.size()));
  check_http2(nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, NGHTTP2_MAX_WINDOW_SIZE));
}

std::shared_ptr<Channel> Endpoint::open(std::string_view method) {
  const std::string path = std::string(kPathPrefix).append(method);
  const std::array fields{header_field(":method", "POST"), header_field(":scheme", "http"),
                          header_field(":authority", "guest"), header_field(":path", path)};
  const nghttp2_data_provider body{.source = {}, .read_callback = Callbacks::provide_data};
  const std::int32_t stream_id = check_http2(
      nghttp2_submit_request(session_.get(), nullptr, fields.data(), fields.size(), &body, nullptr));
  auto channel = std::make_shared<Channel>();
  channel->method_ = method;
  add(stream_id, channel);
  return channel;
}

void Endpoint::feed(std::string_view bytes) {
  wire_.feed(bytes);
  announce_changes();
}

void Endpoint::receive_http2(std::string_view bytes) {
  check_http2(nghttp2_session_mem_recv(session_.get(), reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                       bytes.size()));
  if (peer_gave_up_) throw Error(ErrorKind::protocol, "the peer ended HTTP/2 on the link");
  if (nghttp2_session_get_outbound_queue_size(session_.get()) > kMaxQueuedFrames) {
    throw Error(ErrorKind::protocol, "the peer asks for answers on the link and takes none");
  }
}

std::string_view Endpoint::output() {
  while (session_ && wire_.has_room()) {
    const std::uint8_t* data = nullptr;
    const auto size = check_http2(nghttp2_session_mem_send(session_.get(), &data));
    if (size > 0) {
      wire_.send(as_text(data, size));
    } else if (!changed_.empty()) {
      announce_changes();  // A handler may have more to send now.
    } else {
      break;
    }
  }
  announce_changes();
  if (session_ && nghttp2_session_want_read(session_.get()) == 0) {
    throw Error(ErrorKind::protocol, "the peer broke the rules of HTTP/2 on the link");
  }
  return wire_.output();
}

void Endpoint::close_channels() {
  while (!channels_.empty()) remove(channels_.begin()->first);
  announce_changes();
}

Channel* Endpoint::find(std::int32_t stream_id) const {
  const auto found = channels_.find(stream_id);
  return found == channels_.end() ? nullptr : found->second.get();
}

void Endpoint::add(std::int32_t stream_id, std::shared_ptr<Channel> channel) {
  channel->endpoint_ = this;
  channel->stream_id_ = stream_id;
  channels_[stream_id] = std::move(channel);
}

void Endpoint::remove(std::int32_t stream_id) {
  Channel* channel = find(stream_id);
  if (channel == nullptr) return;
  channel->endpoint_ = nullptr;
  channel->outgoing_ = {};
  mark_changed(stream_id);
  channels_.erase(stream_id);
}

void Endpoint::mark_changed(std::int32_t stream_id) {
  const auto& channel = channels_.at(stream_id);
  if (!std::exchange(channel->changed_, true)) changed_.push_back(channel);
}

void Endpoint::announce_changes() {
  for (auto& channel : std::exchange(calls_, {})) on_call_(std::move(channel));
  while (!changed_.empty()) {
    for (const auto& channel : std::exchange(changed_, {})) {
      channel->changed_ = false;
      // A copy, as the handler may replace itself. After a close it is dropped, with all that it holds.
      const auto handler =
          channel->closed() ? std::exchange(channel->on_change, nullptr) : channel->on_change;
      if (handler) handler();
    }
  }
}

void Endpoint::resume_sending(const Channel& channel) {
  nghttp2_session_resume_data(session_.get(), channel.stream_id_);  // Fails harmlessly if it never paused.
}

void Endpoint::reset(const Channel& channel) {
  const std::int32_t stream_id = channel.stream_id_;
  nghttp2_submit_rst_stream(session_.get(), NGHTTP2_FLAG_NONE, stream_id, NGHTTP2_CANCEL);
}

void Endpoint::consume(const Channel& channel, std::size_t count) {
  nghttp2_session_consume_stream(session_.get(), channel.stream_id_, count);
}

}  // namespace paddock::link
