#include "api/native/attach_port.h"
#include "api/native/attach_token.h"
#include "api/native/errors.h"
#include "api/native/event_stream.h"
#include "api/native/frames.h"
#include "api/native/guest_routes.h"
#include "http/websocket.h"
#include "sys/crypto.h"

// A session over WebSocket.
namespace paddock::api::native {
namespace {

constexpr Duration kAttachPatience = 5s;
constexpr Duration kFarewellPatience = 5s;
constexpr Duration kSlowReaderPatience = 1h;
constexpr std::size_t kMaxWaitingInput = 4 * kMiB;

struct ClientFrame {
  std::string type;
  std::string token;
  std::optional<std::uint64_t> last_event_id;  // For a browser, which cannot send the header.
  std::uint64_t seq = 0;
  std::string data_base64;
  int signal = 0;
  std::int64_t cols = 0;
  std::int64_t rows = 0;
};
BOOST_DESCRIBE_STRUCT(ClientFrame, (), (type, token, last_event_id, seq, data_base64, signal, cols, rows))

Error with_code(const char* code, const char* message, ErrorKind kind = ErrorKind::invalid) {
  return Error(kind, "{}", message).with("frame_code", code);
}

const char* code_for_attach(const Error& error) {
  switch (error.kind()) {
    case ErrorKind::unauthorized:
      return "unauthenticated";
    case ErrorKind::forbidden:
      return "forbidden";
    case ErrorKind::not_found:
      return error.detail("reason").empty() ? "session_not_found" : "backend_stream_error";
    case ErrorKind::busy:
      return "session_already_attached";
    case ErrorKind::rate_limited:
      return "too_many_attached_streams";
    case ErrorKind::not_ready:
      return "session_not_ready";
    default:
      return "backend_stream_error";
  }
}

class Attachment {
 public:
  Attachment(const Call& call, std::optional<std::string> token)
      : services_(call.services),
        request_(call.request),
        session_id_(session_id_of(call)),
        after_id_(last_event_id(call.request)),
        token_(std::move(token)) {}

  Task<> run() {
    socket_.emplace(request_.take_over(), http::WebSocket::Side::server);
    co_await sys::on_failure(attach_and_converse(), socket_->close(http::WebSocket::kServiceRestart));
  }

 private:
  struct Input {
    std::uint64_t seq = 0;
    std::string data;
    bool closes = false;
  };

  Task<> attach_and_converse() {
    std::optional<Error> failure;
    try {
      co_await attach();
    } catch (const Error& error) {
      failure = error;
    }
    if (failure) {
      co_await send_error(*failure, code_for_attach(*failure));
      co_await socket_->close(http::WebSocket::kPolicyViolation);
      co_return;
    }
    const Frame attached = attached_frame(services_, session_);
    co_await socket_->send(attached.text);
    Task<> conversation = port_ ? relay_to_port(*socket_, *port_)
                                : sys::race(pass_frames(), sys::race(take_frames(), write_inputs()));
    co_await sys::race(std::move(conversation), notice_revocation());
    // Free again before the client can come back.
    source_.reset();
    port_.reset();
    const Duration patience = is_leaving_ ? kFarewellPatience : kSlowReaderPatience;
    co_await socket_->close(http::WebSocket::kNormalClose, patience);
  }

  Task<> send(const Frame& frame) {
    if (is_leaving_) co_await sys::sleep_until(kUntilCancelled);
    co_await socket_->send(frame.text);
  }

  // The other tasks stop only afterwards, since one that is cancelled may leave half a frame.
  Task<> say_farewell(const char* reason) {
    const Frame closed = closed_frame(reason);
    Task<> saying = is_leaving_ || port_ ? socket_->ping() : socket_->send(closed.text);
    is_leaving_ = true;
    co_await sys::race(std::move(saying), sys::sleep_until(after(kFarewellPatience)));
  }

  Task<> attach() {
    if (!token_) token_ = co_await read_token();
    if (!is_attach_token(*token_)) throw with_code("invalid_token", "that is not an attach token");
    session_ = co_await services_.sessions.authorize(session_id_, *token_);
    if (session_.pending && session_.pending->has_socket_stdin) session_.pending->open_stdin = true;
    if (!session_.target.port) {
      source_ = co_await open_frames(services_, session_, after_id_);
    } else if (session_.target.protocol == model::PortProtocol::tcp) {
      port_ = co_await services_.guests.connect(session_.tenant, session_.sandbox_id, *session_.target.port);
    } else {
      throw with_code("unsupported_session_kind", "this session is reached through /proxy");
    }
  }

  Task<std::string> read_token() {
    const std::shared_ptr<void> place = services_.sessions.admit_stranger(request_.client_address);
    if (!place)
      throw with_code("too_many_unauthenticated_sockets",
                      "too many sockets from this address have yet to send their token",
                      ErrorKind::rate_limited);
    std::optional<http::WebSocket::Message> message;
    try {
      message = co_await socket_->receive(after(kAttachPatience));
    } catch (const Error&) {
      throw with_code("attach_deadline_exceeded", "no `attach` frame came within 5 s");
    }
    if (!message) throw Error(ErrorKind::unavailable, "the client left");
    const ClientFrame frame = parse(*message);
    if (frame.type != "attach") throw with_code("attach_required", "the first frame must be `attach`");
    after_id_ = std::min<std::uint64_t>(frame.last_event_id.value_or(after_id_), INT64_MAX);
    co_return frame.token;
  }

  static ClientFrame parse(const http::WebSocket::Message& message) {
    if (message.is_binary) throw with_code("binary_client_frames_not_supported", "frames are JSON text");
    try {
      return sys::decode<ClientFrame>(message.data);
    } catch (const Error& error) {
      throw with_code("attach_frame_invalid", error.what());
    }
  }

  Task<> send_error(const Error& error, const char* usual_code) {
    json::object fields = error_frame(error);
    fields["code"] = usual_code;
    if (const std::string_view code = error.detail("frame_code"); !code.empty()) {
      fields["code"] = code;
      fields.erase("details");
    }
    const Frame frame = make_frame("error", fields);
    co_await send(frame);
  }

  Task<> acknowledge(const char* type, std::uint64_t seq) {
    const Frame frame = make_frame(type, json::object{{"seq", seq}});
    co_await send(frame);
  }

  Task<> notice_revocation() {
    co_await services_.sessions.wait_until_revoked(session_);
    co_await say_farewell("revoked");
  }

  Task<> pass_frames() {
    while (!source_->has_ended()) {
      const Frames frames = co_await source_->next();
      if (frames.empty()) co_await socket_->ping();
      for (const Frame& frame : frames) {
        if (!frame.type.empty()) co_await send(frame);
      }
    }
  }

  Task<> take_frames() {
    for (bool stays = true; stays;) {
      while (waiting_bytes_ >= kMaxWaitingInput) co_await inputs_changed_.wait(kUntilCancelled);
      const std::optional<http::WebSocket::Message> message = co_await socket_->receive(kUntilCancelled);
      if (!message) co_return;
      std::optional<Error> failure;
      try {
        const ClientFrame frame = parse(*message);
        stays = frame.type != "close";
        co_await obey(frame);
      } catch (const Error& error) {
        failure = error;
      }
      if (failure) co_await send_error(*failure, "backend_stream_error");
    }
  }

  model::Guest& process_host() const {
    if (session_.target.watch) throw with_code("input_not_supported", "a file watch takes no input");
    if (source_->process_host() == nullptr)
      throw with_code("process_not_started", "wait for `process_started`", ErrorKind::not_ready);
    return *source_->process_host();
  }

  Task<> obey(const ClientFrame& frame) {
    if (frame.type == "input" || frame.type == "close_stdin") {
      queue_input(frame);
    } else if (frame.type == "resize") {
      co_await resize(frame);
    } else if (frame.type == "signal") {
      if (frame.signal < 1 || frame.signal > 64)
        throw with_code("attach_frame_invalid", "`signal` must be from 1 to 64");
      model::SignalRequest request{.process_id = session_.id, .signal = frame.signal};
      co_await process_host().signal(std::move(request));
      co_await acknowledge("control_accepted", frame.seq);
    } else if (frame.type == "heartbeat") {
      co_await acknowledge("control_accepted", frame.seq);
    } else if (frame.type == "close") {
      co_await finish_inputs();
      co_await say_farewell("client_closed");
    } else if (frame.type == "attach") {
      throw with_code("already_attached", "this socket is attached");
    } else {
      throw with_code("attach_frame_invalid", "no frame has that `type`");
    }
  }

  // So that a process which does not read still gets its signals.
  void queue_input(const ClientFrame& frame) {
    process_host();
    std::optional<std::string> data = sys::decode_base64(frame.data_base64);
    if (!data) throw with_code("attach_frame_invalid", "`data_base64` is not base64");
    const bool closes = frame.type == "close_stdin";
    if (closes && session_.target.has_terminal)
      throw with_code("input_not_supported", "a terminal cannot be half-closed (send Ctrl-D)");
    waiting_bytes_ += data->size() + sizeof(Input);
    inputs_.push_back({frame.seq, std::move(*data), closes});
    inputs_changed_.notify();
  }

  Task<> resize(const ClientFrame& frame) {
    model::Guest& guest = process_host();
    if (std::min(frame.cols, frame.rows) < 1 || std::max(frame.cols, frame.rows) > UINT16_MAX)
      throw with_code("invalid_resize", "`cols` and `rows` must be from 1 to 65535");
    if (!session_.target.has_terminal) throw with_code("resize_not_supported", "the process has no terminal");
    model::ResizeRequest request{
        session_.id, {static_cast<std::uint16_t>(frame.cols), static_cast<std::uint16_t>(frame.rows)}};
    co_await guest.resize(std::move(request));
  }

  Task<> write_inputs() {
    for (;; inputs_changed_.notify()) {
      while (inputs_.empty()) co_await inputs_changed_.wait(kUntilCancelled);
      Input input = std::move(inputs_.front());
      inputs_.pop_front();
      const std::size_t cost = input.data.size() + sizeof(Input);
      std::optional<Error> failure;
      try {
        model::InputRequest request{.process_id = session_.id, .close = input.closes};
        co_await process_host().write_input(std::move(request), std::move(input.data), kUntilCancelled);
      } catch (const Error& error) {
        failure = error;
      }
      if (!failure) {
        co_await acknowledge(input.closes ? "control_accepted" : "input_accepted", input.seq);
      } else if (failure->detail("reason") == "stdin_closed") {
        co_await send_error(*failure, "input_not_supported");
      } else {
        co_await send_error(*failure, "backend_stream_error");
      }
      waiting_bytes_ -= cost;
    }
  }

  Task<> finish_inputs() {
    const Deadline deadline = after(kFarewellPatience);
    for (bool in_time = true; in_time && waiting_bytes_ > 0;)
      in_time = co_await inputs_changed_.wait(deadline);
  }

  control::Services& services_;
  http::Request& request_;
  std::string session_id_;
  std::uint64_t after_id_;
  std::optional<std::string> token_;
  std::optional<http::WebSocket> socket_;
  model::Session session_;
  std::shared_ptr<FrameSource> source_;
  std::shared_ptr<sys::Duplex> port_;
  std::deque<Input> inputs_;
  std::size_t waiting_bytes_ = 0;
  sys::Event inputs_changed_;
  bool is_leaving_ = false;  // Nothing may follow its `closed`.
};

}  // namespace

Task<http::Response> attach_session(const Call& call) {
  const PresentedToken presented(call.request);
  if (!presented.token && !call.request.asks_for_upgrade())
    throw Error(ErrorKind::unauthorized, "this route takes a WebSocket, and the session's attach token");
  const auto attachment = std::make_shared<Attachment>(call, presented.token);
  http::Response response = http::accept_websocket(call.request);
  // A browser insists on one of those that it offered.
  const std::string_view others = call.request.headers.find("sec-websocket-protocol").value_or("");
  if (!others.empty() || presented.was_subprotocol)
    response.headers.add("sec-websocket-protocol", others.empty()
                                                       ? presented.token.value()
                                                       : std::string(others.substr(0, others.find(','))));
  response.stream = [attachment](const http::BodyWriter&) { return attachment->run(); };
  co_return response;
}

}  // namespace paddock::api::native
