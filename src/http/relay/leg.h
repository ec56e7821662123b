#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "http/message.h"
#include "http/relay/socket.h"

// HTTP for a proxy: the same events in HTTP/1.1 and HTTP/2, and messages that are written afresh, so that
// nothing of the sender's framing is passed on. No call here calls back before it returns.
namespace paddock::http {

constexpr std::size_t kMaxHeadBytes = std::size_t{64} * 1024;
constexpr std::size_t kMaxFields = 256;

// Without the fields that are about one connection or about framing.
struct Head {
  std::string method;
  std::string authority;
  std::string target;  // The path and the query.
  int status = 0;
  std::string reason;
  Headers headers;
  std::optional<std::uint64_t> length;  // As stated, which a response to HEAD does without a body.
  bool has_body = false;
  bool takes_trailers = false;  // gRPC servers insist on being told.
  bool websocket = false;       // It asks for, or grants, the change. Afterwards both bodies are its bytes.
};

struct Abort {
  enum class Kind : std::uint8_t {
    lost,
    malformed,
    // A request got no answer on a connection that had been idle, or that the server was closing.
    stale,
  };
  Kind kind = Kind::lost;
  std::string why;
};

// One request and its response, on one connection.
class Leg {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    // A response may have several, with a status below 200.
    virtual void on_head(Leg& leg, Head head) = 0;
    virtual void on_body(Leg& leg, std::string_view data) = 0;
    virtual void on_end(Leg& leg, Headers trailers) = 0;
    // The leg is gone, except that a malformed request can still be answered during this call.
    virtual void on_abort(Leg& leg, const Abort& abort) = 0;
    virtual void on_drained(Leg& leg) = 0;
  };

  virtual void send_head(const Head& head) = 0;
  virtual void send_body(std::string_view data) = 0;
  virtual void send_end(const Headers& trailers) = 0;

  // While it is, pause the other leg. `on_drained` follows.
  virtual bool congested() = 0;
  // A bounded amount may still arrive.
  virtual void set_paused(bool paused) = 0;
  // Ends the use of this leg. If its message is not all sent, the peer sees it cut.
  virtual void release() = 0;
  // The same, and what is still queued is dropped.
  virtual void cut() = 0;

 protected:
  ~Leg() = default;
};

// What HTTP/2 holds for one client, over all its connections and those made for it.
struct Backlog {
  static constexpr std::int64_t kLimit = std::int64_t{96} * 1024 * 1024;

  bool is_large() const { return unread > kLimit; }

  std::int64_t unread = 0;    // Of responses. They may stay long after their exchanges have ended.
  std::int64_t promised = 0;  // In the wide windows that long responses get.
};

// It keeps itself alive until it has closed.
class Connection : public Socket::Owner, public std::enable_shared_from_this<Connection> {
 public:
  using Acceptor = std::function<std::shared_ptr<Leg::Listener>(Leg&)>;

  struct Options {
    Acceptor accept;  // Set for a server.
    std::shared_ptr<Backlog> backlog = std::make_shared<Backlog>();
    std::shared_ptr<void> keepsake;  // Held until it has closed.
  };

  static std::shared_ptr<Connection> start_http1(std::unique_ptr<Socket> socket, Options options);
  static std::shared_ptr<Connection> start_http2(std::unique_ptr<Socket> socket, Options options);

  virtual ~Connection() = default;

  // For a client. Send the head next.
  virtual bool can_open() const = 0;
  virtual Leg& open(std::shared_ptr<Leg::Listener> listener) = 0;
  virtual bool is_idle() const = 0;
  virtual bool is_multiplexed() const = 0;
  // Resets it. Its legs abort at its next turn.
  void cut() { socket_->abandon(); }

 protected:
  static constexpr Duration kHeadPatience = 30s;
  // Below what servers allow, so that a request seldom meets their close.
  static constexpr Duration kClientIdlePatience = 30s;
  static constexpr Duration kServerIdlePatience = 10min;
  static constexpr Duration kStallPatience = 15min;
  static constexpr Duration kSilencePatience = 24h;

  Connection(std::unique_ptr<Socket> socket, Options options)
      : socket_(std::move(socket)), options_(std::move(options)) {}

  bool is_server() const { return options_.accept != nullptr; }
  void begin() {
    self_ = shared_from_this();
    socket_->set_owner(*this);
  }
  // The last step of a turn.
  void vanish() { const auto last = std::move(self_); }

  std::unique_ptr<Socket> socket_;
  Options options_;

 private:
  std::shared_ptr<Connection> self_;
};

// Whether a field is about one connection or about framing.
bool is_hop_field(std::string_view name);

}  // namespace paddock::http
