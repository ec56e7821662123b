#include <map>

#include <nghttp2/nghttp2.h>

#include "http/relay/leg.h"
#include "http/relay/send_queue.h"
#include "sys/files.h"
#include "sys/text.h"

namespace paddock::http {
namespace {

constexpr std::uint32_t kMaxStreams = 128;
constexpr std::int32_t kStreamWindow = 128 * kKiB;
// What a long response needs to fill a distant link.
constexpr std::int32_t kWideWindow = 8 * kMiB;
constexpr std::size_t kStreamBacklog = 64 * kKiB;
constexpr int kMaxFramesInHead = 32;

class Http2Connection final : public Connection {
 public:
  Http2Connection(std::unique_ptr<Socket> socket, Options options)
      : Connection(std::move(socket), std::move(options)), session_(make_session(), nghttp2_session_del) {
    const std::array<nghttp2_settings_entry, 3> settings{
        {{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kStreamWindow},
         {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, kMaxHeadBytes},
         {is_server() ? NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS : NGHTTP2_SETTINGS_ENABLE_PUSH,
          is_server() ? kMaxStreams : 0}}};
    nghttp2_submit_settings(session(), NGHTTP2_FLAG_NONE, settings.data(), settings.size());
    // The streams' windows are the bound. With a tight one here, a stalled stream would stall the rest.
    nghttp2_session_set_local_window_size(session(), NGHTTP2_FLAG_NONE, 0, 1 << 30);
    socket_->deadline = socket_->now() + kHeadPatience;
  }

  using Connection::begin;

  bool can_open() const override {
    const std::uint32_t theirs =
        nghttp2_session_get_remote_settings(session(), NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    return nghttp2_session_check_request_allowed(session()) != 0 && !socket_->input_ended() &&
           !socket_->output_broken() && streams_.size() < std::min(theirs, kMaxStreams);
  }
  bool is_idle() const override { return streams_.empty(); }
  bool is_multiplexed() const override { return true; }

  Leg& open(std::shared_ptr<Leg::Listener> listener) override {
    if (is_idle()) socket_->deadline = socket_->now() + kHeadPatience;
    Stream& stream = add_stream(static_cast<std::int32_t>(nghttp2_session_get_next_stream_id(session())));
    stream.listener = std::move(listener);
    stream.after_idle = std::exchange(has_been_used_, true);
    return stream;
  }

 private:
  struct Stream final : Leg {
    Stream(Http2Connection& owner, std::int32_t stream_id) : connection(owner), id(stream_id) {}
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream() {
      if (widened) connection.options_.backlog->promised -= kWideWindow;
      count_unread(-unread);
    }

    void count_unread(std::int64_t bytes) {
      unread += bytes;
      if (connection.is_server()) connection.options_.backlog->unread += bytes;
    }

    void send_head(const Head& out) override {
      nghttp2_session* session = connection.session();
      const bool server = connection.is_server();
      const std::string status = server ? std::to_string(out.status) : "";
      const std::string length = out.length ? std::to_string(*out.length) : "";
      std::vector<nghttp2_nv> fields;
      fields.reserve(out.headers.size() + 6);
      if (server) {
        fields.push_back(field(":status", status));
      } else {
        fields.push_back(field(":method", out.method));
        fields.push_back(field(":scheme", connection.socket_->is_secure() ? "https" : "http"));
        fields.push_back(field(":authority", out.authority));
        fields.push_back(field(":path", out.target));
        if (out.takes_trailers) fields.push_back(field("te", "trailers"));
      }
      for (const auto& [name, value] : out.headers) {
        fields.push_back(field(name, value));
        count_unread(std::ssize(name) + std::ssize(value));
      }
      if (out.length) fields.push_back(field("content-length", length));

      const nghttp2_data_provider body{.source = {.ptr = this}, .read_callback = provide};
      const nghttp2_data_provider* provider = out.has_body && !(server && is_head_request) ? &body : nullptr;
      if (server && out.status < 200) {
        nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, id, nullptr, fields.data(), fields.size(),
                               nullptr);
      } else {
        sends_body = provider != nullptr;
        if (server) nghttp2_submit_response(session, id, fields.data(), fields.size(), provider);
        if (!server &&
            nghttp2_submit_request(session, nullptr, fields.data(), fields.size(), provider, this) != id)
          connection.cut();
      }
      connection.socket_->schedule();
    }

    void send_body(std::string_view data) override {
      if (!sends_body || data.empty()) return;
      outgoing.add(data);
      count_unread(std::ssize(data));
      resume();
    }

    void send_end(const Headers& out) override {
      message_out = true;
      trailers_out = out;
      resume();
    }

    void resume() {
      if (std::exchange(deferred, false)) nghttp2_session_resume_data(connection.session(), id);
      connection.socket_->schedule();
    }

    std::size_t backlog() const { return outgoing.size(); }
    bool congested() override { return owes_drained = backlog() >= kStreamBacklog; }

    void set_paused(bool now_paused) override {
      paused = now_paused;
      if (!paused && unacknowledged > 0) {
        acknowledge();
        connection.socket_->schedule();
      }
    }

    void acknowledge() {
      nghttp2_session_consume_stream(connection.session(), id, std::exchange(unacknowledged, 0));
    }

    void release() override {
      if (!message_out || (!connection.is_server() && !message_in)) return cut();
      listener.reset();
      set_paused(false);
      // The answer is complete, so the rest of the request is of no use.
      if (!message_in && ended_out) reset(NGHTTP2_NO_ERROR);
    }

    void cut() override {
      listener.reset();
      reset(connection.is_server() ? NGHTTP2_INTERNAL_ERROR : NGHTTP2_CANCEL);
    }

    void reset(std::uint32_t code) {
      sends_body = false;
      if (!std::exchange(was_reset, true))
        nghttp2_submit_rst_stream(connection.session(), NGHTTP2_FLAG_NONE, id, code);
      connection.socket_->schedule();
    }

    void abort(Abort::Kind kind, std::string why) {
      if (const auto last = std::move(listener)) last->on_abort(*this, {kind, std::move(why)});
    }

    Http2Connection& connection;
    std::int32_t id;
    std::shared_ptr<Listener> listener;
    Head head;  // Being received. After the head, its fields are the trailers.
    std::size_t head_bytes = 0;
    std::string problem;
    SendQueue outgoing;
    std::int64_t unread = 0;
    Headers trailers_out;
    std::size_t unacknowledged = 0;
    std::uint64_t received = 0;
    bool head_in = false;
    bool message_in = false;
    bool message_out = false;  // All of it is queued, and with the next, all of it has gone.
    bool ended_out = false;
    bool sends_body = false;
    bool deferred = false;
    bool paused = false;
    bool owes_drained = false;
    bool widened = false;
    bool was_reset = false;
    bool is_head_request = false;
    bool after_idle = false;
  };

  // nghttp2 copies both, and puts the name in lower case.
  static nghttp2_nv field(std::string_view name, std::string_view value) {
    const auto bytes = [](std::string_view text) {
      return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
    };
    return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
  }

  static std::string_view text_of(const std::uint8_t* bytes, std::size_t size) {
    return {reinterpret_cast<const char*>(bytes), size};
  }

  nghttp2_session* session() const { return session_.get(); }

  Stream& add_stream(std::int32_t id) { return streams_.try_emplace(id, *this, id).first->second; }

  Stream* find(std::int32_t id) {
    const auto found = streams_.find(id);
    return found == streams_.end() ? nullptr : &found->second;
  }

  // Makes a C callback of a member function. An exception must not cross nghttp2.
  template <auto Member, class... Arguments>
  static int call(nghttp2_session* /*session*/, Arguments... arguments, void* self) noexcept {
    try {
      return (static_cast<Http2Connection*>(self)->*Member)(arguments...);
    } catch (const std::exception&) {
      return NGHTTP2_ERR_CALLBACK_FAILURE;
    }
  }

  nghttp2_session* make_session() {
    using Self = Http2Connection;
    using Bytes = const std::uint8_t*;
    using Frame = const nghttp2_frame*;
    nghttp2_session_callbacks* callbacks = nullptr;
    nghttp2_option* option = nullptr;
    nghttp2_session* made = nullptr;
    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&option) == 0) {
      nghttp2_session_callbacks_set_on_begin_frame_callback(
          callbacks, call<&Self::on_begin_frame, const nghttp2_frame_hd*>);
      nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks,
                                                              call<&Self::on_begin_headers, Frame>);
      nghttp2_session_callbacks_set_on_header_callback(
          callbacks, call<&Self::on_header, Frame, Bytes, std::size_t, Bytes, std::size_t, std::uint8_t>);
      nghttp2_session_callbacks_set_on_invalid_header_callback(
          callbacks,
          call<&Self::on_invalid_header, Frame, Bytes, std::size_t, Bytes, std::size_t, std::uint8_t>);
      nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks,
                                                                   call<&Self::on_invalid_frame, Frame, int>);
      nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, call<&Self::on_frame, Frame>);
      nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, call<&Self::on_frame_sent, Frame>);
      nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
          callbacks, call<&Self::on_data, std::uint8_t, std::int32_t, Bytes, std::size_t>);
      nghttp2_session_callbacks_set_send_data_callback(
          callbacks, call<&Self::send_data, nghttp2_frame*, Bytes, std::size_t, nghttp2_data_source*>);
      nghttp2_session_callbacks_set_on_stream_close_callback(
          callbacks, call<&Self::on_close, std::int32_t, std::uint32_t>);
      nghttp2_option_set_no_auto_window_update(option, 1);
      nghttp2_option_set_no_closed_streams(option, 1);
      nghttp2_option_set_max_send_header_block_length(option, 4 * kMaxHeadBytes);
      (is_server() ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(&made, callbacks, this,
                                                                                option);
    }
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    if (made == nullptr) throw std::bad_alloc();
    return made;
  }

  int on_begin_frame(const nghttp2_frame_hd* frame) {
    frames_in_head_ = frame->type == NGHTTP2_CONTINUATION ? frames_in_head_ + 1 : 0;
    // Each costs the peer nothing, and us some work.
    const bool is_overhead =
        frame->type != NGHTTP2_DATA && frame->type != NGHTTP2_HEADERS && frame->type != NGHTTP2_WINDOW_UPDATE;
    const bool flood =
        frames_in_head_ > kMaxFramesInHead || (is_overhead && is_server() && !overhead_.try_take());
    return flood ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
  }

  int on_begin_headers(const nghttp2_frame* frame) {
    if (frame->hd.type != NGHTTP2_HEADERS) return NGHTTP2_ERR_CALLBACK_FAILURE;
    if (frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
      Stream& stream = add_stream(frame->hd.stream_id);
      stream.listener = options_.accept(stream);
    }
    if (Stream* stream = find(frame->hd.stream_id)) {
      stream->head = {};
      stream->head_bytes = 0;
    }
    head_began_ = socket_->now();
    return 0;
  }

  int on_header(const nghttp2_frame* frame, const std::uint8_t* name_bytes, std::size_t name_size,
                const std::uint8_t* value_bytes, std::size_t value_size, std::uint8_t /*flags*/) {
    Stream* stream = find(frame->hd.stream_id);
    if (stream == nullptr) return 0;
    const std::string_view name = text_of(name_bytes, name_size);
    const std::string_view value = text_of(value_bytes, value_size);
    Head& head = stream->head;
    stream->head_bytes += name_size + value_size + 4;
    if (stream->head_bytes > kMaxHeadBytes || head.headers.size() >= kMaxFields)
      return refuse(*stream, "its headers are too long");
    if (name == ":authority" || (name == "host" && is_server())) {
      if (stream->head_in || (!head.authority.empty() && !sys::equal_in_any_case(head.authority, value)))
        return refuse(*stream, "its :authority and its Host differ");
      head.authority = value;
    } else if (name == ":method") {
      head.method = value;
    } else if (name == ":path") {
      head.target = value;
    } else if (name == ":status") {
      head.status = sys::parse_number<int>(value).value_or(0);
    } else if (name == "content-length") {
      head.length = sys::parse_number<std::uint64_t>(value);
    } else if (name == "te") {
      head.takes_trailers = true;
    } else if (std::string* cookies = name == "cookie" ? head.headers.value_of(name) : nullptr) {
      cookies->append("; ").append(value);  // HTTP/1.1 has one line for them.
    } else if (!name.starts_with(':') && !is_hop_field(name)) {
      head.headers.add(std::string(name), std::string(value));
    }
    return 0;
  }

  int on_invalid_header(const nghttp2_frame* frame, const std::uint8_t* /*name*/, std::size_t /*name_size*/,
                        const std::uint8_t* /*value*/, std::size_t /*value_size*/, std::uint8_t /*flags*/) {
    Stream* stream = find(frame->hd.stream_id);
    return stream != nullptr && is_server() ? refuse(*stream, "a header has a forbidden character") : 0;
  }

  int on_invalid_frame(const nghttp2_frame* frame, int error) {
    if (Stream* stream = find(frame->hd.stream_id)) refuse(*stream, nghttp2_strerror(error));
    return 0;
  }

  int refuse(Stream& stream, std::string_view why) {
    if (stream.problem.empty()) stream.problem = why;
    stream.reset(NGHTTP2_PROTOCOL_ERROR);
    head_began_.reset();
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
  }

  int on_frame(const nghttp2_frame* frame) {
    const bool has_fields = frame->hd.type == NGHTTP2_HEADERS;
    if (has_fields) head_began_.reset();
    Stream* stream = find(frame->hd.stream_id);
    if (stream == nullptr || (!has_fields && frame->hd.type != NGHTTP2_DATA)) return 0;
    const bool ends = (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
    const std::shared_ptr<Leg::Listener> listener = stream->listener;
    stream->message_in = ends;
    if (has_fields && !stream->head_in && listener) {
      Head head = std::exchange(stream->head, {});
      head.has_body = !ends;
      stream->head_in = is_server() || head.status >= 200;
      stream->is_head_request = head.method == "HEAD";
      listener->on_head(*stream, std::move(head));
    }
    if (ends && stream->listener) listener->on_end(*stream, std::move(stream->head.headers));
    return 0;
  }

  int on_data(std::uint8_t /*flags*/, std::int32_t id, const std::uint8_t* bytes, std::size_t size) {
    nghttp2_session_consume_connection(session(), size);
    Stream* stream = find(id);
    if (stream == nullptr) return 0;
    if (const auto listener = stream->listener) listener->on_body(*stream, text_of(bytes, size));
    stream->unacknowledged += size;
    if (!stream->paused) stream->acknowledge();
    stream->received += size;
    Backlog& backlog = *options_.backlog;
    const bool has_room = backlog.unread + backlog.promised + kWideWindow <= Backlog::kLimit / 3 * 2;
    if (!is_server() && !stream->widened && stream->received >= kStreamWindow / 2 && has_room) {
      stream->widened = true;
      backlog.promised += kWideWindow;
      nghttp2_session_set_local_window_size(session(), NGHTTP2_FLAG_NONE, id, kWideWindow);
    }
    return 0;
  }

  static ssize_t provide(nghttp2_session* session, std::int32_t id, std::uint8_t* /*buffer*/,
                         std::size_t room, std::uint32_t* flags, nghttp2_data_source* source,
                         void* /*self*/) {
    Stream& stream = *static_cast<Stream*>(source->ptr);
    const std::size_t size = std::min(room, stream.backlog());
    if (size == 0 && !stream.message_out) {
      stream.deferred = true;
      return NGHTTP2_ERR_DEFERRED;
    }
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (size < stream.backlog() || !stream.message_out) return static_cast<ssize_t>(size);
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (stream.trailers_out.size() > 0) {
      *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
      std::vector<nghttp2_nv> fields;
      for (const auto& [name, value] : stream.trailers_out) fields.push_back(field(name, value));
      nghttp2_submit_trailer(session, id, fields.data(), fields.size());
    }
    return static_cast<ssize_t>(size);
  }

  int send_data(nghttp2_frame* /*frame*/, const std::uint8_t* frame_head, std::size_t size,
                nghttp2_data_source* source) {
    Stream& stream = *static_cast<Stream*>(source->ptr);
    socket_->write(text_of(frame_head, 9));
    stream.outgoing.take(size, [this](std::string_view part) { socket_->write(part); });
    stream.count_unread(-static_cast<std::int64_t>(size));
    if (stream.owes_drained && stream.backlog() < kStreamBacklog) {
      stream.owes_drained = false;
      if (const auto listener = stream.listener) listener->on_drained(stream);
    }
    return socket_->congested() ? NGHTTP2_ERR_PAUSE : 0;
  }

  int on_frame_sent(const nghttp2_frame* frame) {
    Stream* stream = find(frame->hd.stream_id);
    const bool ends = (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
                      (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
    if (stream == nullptr || !ends) return 0;
    stream->ended_out = true;
    if (is_server() && !stream->listener && !stream->message_in) stream->reset(NGHTTP2_NO_ERROR);
    return 0;
  }

  int on_close(std::int32_t id, std::uint32_t code) {
    Stream* stream = find(id);
    if (stream == nullptr) return 0;
    stream->was_reset = true;
    if (!stream->problem.empty() || (code == NGHTTP2_PROTOCOL_ERROR && is_server())) {
      stream->abort(Abort::Kind::malformed,
                    stream->problem.empty() ? "it breaks HTTP/2's rules" : stream->problem);
    } else {
      stream->abort(code == NGHTTP2_REFUSED_STREAM ? Abort::Kind::stale : Abort::Kind::lost,
                    fmt::format("the stream was reset ({})", nghttp2_http2_strerror(code)));
    }
    streams_.erase(id);
    return 0;
  }

  void on_turn() override {
    bool failed = socket_->expired() && (!streams_.empty() || std::exchange(said_goodbye_, true));
    if (socket_->expired()) nghttp2_session_terminate_session(session(), NGHTTP2_NO_ERROR);
    socket_->flush();
    if (!socket_->input_broken()) {
      socket_->read([&](std::string_view input) {
        const auto* bytes = reinterpret_cast<const std::uint8_t*>(input.data());
        failed = failed || nghttp2_session_mem_recv(session(), bytes, input.size()) < 0;
        return input.size();
      });
    }
    bool held_back = false;
    while (!failed) {
      held_back = socket_->congested();
      const std::uint8_t* bytes = nullptr;
      const ssize_t size = held_back ? 0 : nghttp2_session_mem_send(session(), &bytes);
      failed = size < 0;
      if (size > 0) socket_->write(text_of(bytes, size));
      if (size <= 0) break;
    }
    held_back = held_back || socket_->congested();
    socket_->flush();
    if (held_back && !socket_->congested()) socket_->schedule();
    // Answers to a peer that sends and never reads would pile up.
    failed = failed || nghttp2_session_get_outbound_queue_size(session()) > 16 * kMaxStreams;

    const bool over = nghttp2_session_want_read(session()) == 0 && nghttp2_session_want_write(session()) == 0;
    if (failed || socket_->input_ended() || socket_->output_broken() || (over && socket_->backlog() == 0))
      return finish(failed);
    renew_deadline();
  }

  void renew_deadline() {
    const bool progressed = socket_->made_progress();
    if (head_began_) {
      socket_->deadline = *head_began_ + kHeadPatience;
    } else if (socket_->backlog() > 0) {
      if (progressed) socket_->deadline = socket_->now() + kStallPatience;
    } else if (!streams_.empty()) {
      socket_->deadline = socket_->now() + kSilencePatience;
      was_busy_ = true;
    } else if (std::exchange(was_busy_, false) || (progressed && is_server())) {
      socket_->deadline = socket_->now() + (is_server() ? kServerIdlePatience : kClientIdlePatience);
    }
  }

  void finish(bool failed) {
    // First, so that no listener opens another stream here.
    if (failed || !streams_.empty()) socket_->abandon();
    for (auto& [id, stream] : streams_) {
      stream.was_reset = true;
      if (failed) stream.abort(Abort::Kind::malformed, "it broke a limit or a rule of HTTP/2");
      stream.abort(stream.after_idle && !stream.head_in ? Abort::Kind::stale : Abort::Kind::lost,
                   "the connection closed");
    }
    vanish();
  }

  std::unique_ptr<nghttp2_session, void (*)(nghttp2_session*)> session_;
  std::map<std::int32_t, Stream> streams_;
  sys::TokenBucket overhead_{500, 2000};
  std::optional<Deadline> head_began_;
  int frames_in_head_ = 0;
  bool has_been_used_ = false;
  bool was_busy_ = false;
  bool said_goodbye_ = false;
};

}  // namespace

std::shared_ptr<Connection> Connection::start_http2(std::unique_ptr<Socket> socket, Options options) {
  auto connection = std::make_shared<Http2Connection>(std::move(socket), std::move(options));
  connection->begin();
  return connection;
}

}  // namespace paddock::http
