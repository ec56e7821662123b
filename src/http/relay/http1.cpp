#include <array>

#include <boost/beast/http/status.hpp>

#include "http/relay/http1_parser.h"
#include "http/relay/leg.h"

namespace paddock::http {
namespace {

// A client that has closed its side gets this long for each part of its answer.
constexpr Duration kHalfClosedPatience = 10s;
constexpr Duration kClosingPatience = 5s;
// Chunks of one byte would otherwise make one turn long.
constexpr int kStepsInTurn = 256;

// One exchange at a time, so the connection is its own leg.
template <bool IsServer>
class Http1Connection final : public Connection, private Leg {
 public:
  Http1Connection(std::unique_ptr<Socket> socket, Options options)
      : Connection(std::move(socket), std::move(options)) {
    socket_->deadline = socket_->now() + kHeadPatience;
  }

  using Connection::begin;

  bool can_open() const override {
    return is_idle() && !socket_->input_ended() && !socket_->output_broken() && !socket_->may_have_input();
  }
  bool is_idle() const override { return !active_ && !closing_; }
  bool is_multiplexed() const override { return false; }

  Leg& open(std::shared_ptr<Listener> listener) override {
    begin_exchange();
    socket_->deadline = socket_->now() + kHeadPatience;
    listener_ = std::move(listener);
    return *this;
  }

 private:
  enum class Framing : std::uint8_t { none, length, chunked, until_close };

  void begin_exchange() {
    parser_.emplace();
    active_ = true;
    head_in_ = message_in_ = message_out_ = paused_ = upgraded_ = answered_ = false;
    ++exchanges_;
  }

  void send_head(const Head& head) override {
    thread_local std::string text;
    text.clear();
    if (IsServer) {
      if (head.status < 200 && parser_->is_http10) return;
      const auto usual =
          boost::beast::http::obsolete_reason(static_cast<boost::beast::http::status>(head.status));
      text.append("HTTP/1.1 ").append(std::to_string(head.status)).append(" ");
      text.append(head.reason.empty() ? std::string_view(usual) : head.reason).append("\r\n");
    } else {
      text.append(head.method).append(" ").append(head.target).append(" HTTP/1.1\r\nHost: ");
      text.append(head.authority).append("\r\n");
      is_head_request_ = head.method == "HEAD";
      wants_websocket_ = head.websocket;
      parser_->skip(is_head_request_);
    }
    head.headers.append_to(text);
    if (head.websocket) text += "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    if (IsServer && head.websocket) {
      upgrade();
    } else if (!IsServer || head.status >= 200) {
      choose_framing(head, text);
    }
    socket_->write(text.append("\r\n"));
  }

  void choose_framing(const Head& head, std::string& text) {
    // Whether the rest of the request comes is now up to the client, so nothing after it can be trusted.
    if (IsServer && !message_in_) reusable_ = false;
    if (head.length) text.append("Content-Length: ").append(std::to_string(*head.length)).append("\r\n");
    unsent_ = head.length.value_or(0);
    if (IsServer ? is_head_request_ || head.status == 204 || head.status == 304 : !head.has_body) {
      framing_ = Framing::none;
      unsent_ = 0;
    } else if (head.length) {
      framing_ = Framing::length;
    } else if (IsServer && parser_->is_http10) {
      framing_ = Framing::until_close;
      reusable_ = false;
    } else {
      framing_ = Framing::chunked;
      text += "Transfer-Encoding: chunked\r\n";
    }
    if (IsServer && !reusable_) text += "Connection: close\r\n";
    if (IsServer && reusable_ && parser_->is_http10) text += "Connection: keep-alive\r\n";
  }

  void upgrade() {
    upgraded_ = head_in_ = true;
    message_in_ = message_out_ = reusable_ = false;
    framing_ = Framing::until_close;
  }

  void send_body(std::string_view data) override {
    if (data.empty() || framing_ == Framing::none) return;
    if (framing_ == Framing::length && data.size() > unsent_) return socket_->abandon();
    if (framing_ == Framing::length) unsent_ -= data.size();
    if (framing_ == Framing::chunked) socket_->write(fmt::format("{:x}\r\n", data.size()));
    socket_->write(data);
    if (framing_ == Framing::chunked) socket_->write("\r\n");
  }

  void send_end(const Headers& trailers) override {
    if (unsent_ > 0) return socket_->abandon();
    message_out_ = true;
    if (framing_ == Framing::until_close) socket_->end_output();
    if (framing_ != Framing::chunked) return;
    std::string text = "0\r\n";
    trailers.append_to(text);
    socket_->write(text.append("\r\n"));
  }

  bool congested() override { return owes_drained_ = socket_->congested(); }

  void set_paused(bool paused) override {
    if (std::exchange(paused_, paused) && !paused) socket_->schedule();
  }

  void release() override {
    listener_.reset();
    active_ = false;
    if (!message_out_ || (!IsServer && !message_in_)) socket_->abandon();
    if (!message_out_ || !message_in_ || !reusable_) close();
    socket_->deadline = socket_->now() + (IsServer ? kServerIdlePatience : kClientIdlePatience);
    // An idle client has nothing to do. If this is its own turn, it goes on anyway.
    if (IsServer || closing_) socket_->schedule();
  }

  void cut() override {
    message_out_ = false;
    release();
  }

  void close() {
    closing_ = true;
    socket_->end_output();
  }

  void on_turn() override {
    if (socket_->expired() && !socket_->input_broken()) {
      if (active_ || socket_->backlog() > 0) socket_->abandon();
      if (closing_) return finish();
      if (!active_) close();
    }
    socket_->flush();
    if (closing_) {
      // Closing with unread input would reset the connection, and the peer might lose what it was sent.
      socket_->read([](std::string_view input) { return input.size(); });
    } else if (wants_input()) {
      steps_ = 0;
      const bool has_enough = socket_->arrived().size() > kMaxHeadBytes;
      socket_->read([this](std::string_view input) { return take(input); }, !has_enough);
      if (steps_ >= kStepsInTurn || (has_enough && wants_input())) {
        socket_->schedule();
      } else if (socket_->input_ended() && wants_input()) {
        on_end_of_input();
      }
    } else if (IsServer && socket_->arrived().empty()) {
      socket_->read([](std::string_view /*input*/) { return 0; });  // To learn whether the client has left.
    }
    if (active_ && (socket_->input_broken() || socket_->output_broken()) &&
        (IsServer || message_in_ || (socket_->input_broken() && socket_->arrived().empty())))
      abort(Abort::Kind::lost, "the connection broke");
    socket_->flush();
    if (listener_ && owes_drained_ && !socket_->congested()) {
      owes_drained_ = false;
      hold_listener()->on_drained(*this);
    }
    const bool over = closing_ && socket_->output_ended() && (!IsServer || socket_->input_ended());
    if (over || (!active_ && (socket_->output_broken() || socket_->input_broken()))) return finish();
    renew_deadline();
  }

  void finish() {
    if (active_) abort(Abort::Kind::lost, "the connection closed");
    vanish();
  }

  bool wants_input() const {
    if (closing_) return false;
    // A client that does not read its answers gets no more of them.
    if (!active_) return !IsServer || !socket_->congested();
    return !paused_ && !message_in_;
  }

  void renew_deadline() {
    const bool progressed = socket_->made_progress();
    const Deadline now = socket_->now();
    if (socket_->backlog() > 0) {
      if (progressed || socket_->deadline > now + kStallPatience) socket_->deadline = now + kStallPatience;
    } else if (closing_) {
      socket_->deadline = std::min(socket_->deadline, now + kClosingPatience);
    } else if (IsServer && active_ && !head_in_) {
      socket_->deadline = std::min(socket_->deadline, now + kHeadPatience);
    } else if (IsServer && active_ && socket_->input_ended() && !upgraded_) {
      if (progressed || socket_->deadline > now + kHalfClosedPatience)
        socket_->deadline = now + kHalfClosedPatience;
    } else if (active_) {
      socket_->deadline = now + kSilencePatience;
    }
  }

  // The listener may release the leg, and with it its own last reference, during a call.
  std::shared_ptr<Listener> hold_listener() const { return listener_; }

  std::size_t take(std::string_view input) {
    std::size_t taken = 0;
    while (taken < input.size() && wants_input() && ++steps_ < kStepsInTurn) {
      const std::size_t count = step(input.substr(taken));
      if (count == 0) break;
      taken += count;
    }
    return closing_ ? input.size() : taken;
  }

  std::size_t step(std::string_view input) {
    if (!active_) {
      if (!IsServer) {  // Nothing was asked.
        close();
        return 0;
      }
      if (input.starts_with("\r\n")) return 2;
      if (input == "\r") return 0;
      begin_exchange();
      listener_ = options_.accept(*this);
    }
    answered_ = true;
    const std::shared_ptr<Listener> listener = hold_listener();
    if (upgraded_) {
      listener->on_body(*this, input);
      return input.size();
    }
    const std::size_t count = parser_->advance(input);
    if (!parser_->problem.empty()) {
      reusable_ = false;
      abort(Abort::Kind::malformed, parser_->problem);
      return 0;
    }
    const bool done = parser_->is_done();
    if (!head_in_ && parser_->is_header_done()) {
      if (!deliver_head(*listener)) return count;
    } else if (!parser_->piece.empty()) {
      listener->on_body(*this, parser_->piece);
    }
    if (done && listener_) {
      message_in_ = true;
      listener->on_end(*this, std::move(parser_->trailers));
    }
    return count;
  }

  // False if the head is no beginning of a message.
  bool deliver_head(Listener& listener) {
    Head head = std::move(parser_->head);
    if (!IsServer && head.status == 101) {
      if (!head.websocket || !wants_websocket_) {
        abort(Abort::Kind::malformed, "it changed to a protocol that was not asked for");
        return false;
      }
      upgrade();
    } else if (!IsServer && head.status < 200) {
      parser_.emplace().skip(is_head_request_);
    } else {
      head_in_ = true;
      message_in_ = !head.has_body;
      reusable_ = parser_->keep_alive();
      if (IsServer) is_head_request_ = head.method == "HEAD";
      if (IsServer) wants_websocket_ = head.websocket;
    }
    const bool begins_message = IsServer || head.status >= 200;
    listener.on_head(*this, std::move(head));
    return begins_message;
  }

  void on_end_of_input() {
    if (!active_) return close();
    const bool ends_message = upgraded_ || (head_in_ && parser_->need_eof());
    if (!ends_message || socket_->input_broken())
      return abort(Abort::Kind::lost, "the connection closed early");
    message_in_ = true;
    hold_listener()->on_end(*this, {});
  }

  void abort(Abort::Kind kind, std::string why) {
    if (!IsServer && !answered_ && exchanges_ > 1) kind = Abort::Kind::stale;
    reusable_ = false;
    hold_listener()->on_abort(*this, {kind, std::move(why)});
    if (active_) release();
  }

  std::shared_ptr<Listener> listener_;
  std::optional<Http1Parser<IsServer>> parser_;
  Framing framing_ = Framing::none;
  std::uint64_t unsent_ = 0;
  std::uint64_t exchanges_ = 0;
  int steps_ = 0;
  bool active_ = false;
  bool closing_ = false;
  bool reusable_ = true;
  bool head_in_ = false;
  bool message_in_ = false;
  bool message_out_ = false;
  bool answered_ = false;
  bool paused_ = false;
  bool owes_drained_ = false;
  bool is_head_request_ = false;
  bool wants_websocket_ = false;
  bool upgraded_ = false;
};

template <bool IsServer>
std::shared_ptr<Connection> start_as(std::unique_ptr<Socket> socket, Connection::Options options) {
  auto connection = std::make_shared<Http1Connection<IsServer>>(std::move(socket), std::move(options));
  connection->begin();
  return connection;
}

}  // namespace

std::shared_ptr<Connection> Connection::start_http1(std::unique_ptr<Socket> socket, Options options) {
  const auto start = options.accept ? start_as<true> : start_as<false>;
  return start(std::move(socket), std::move(options));
}

bool is_hop_field(std::string_view name) {
  constexpr std::array<std::string_view, 9> kNames{"connection",        "keep-alive",     "proxy-connection",
                                                   "transfer-encoding", "upgrade",        "te",
                                                   "content-length",    "http2-settings", "alt-svc"};
  // The last would send clients to QUIC, or to another host.
  return std::ranges::any_of(kNames,
                             [name](std::string_view hop) { return sys::equal_in_any_case(name, hop); });
}

}  // namespace paddock::http
