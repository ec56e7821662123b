#pragma once

#include <memory>
#include <optional>

#include "link/endpoint.h"
#include "sys/json.h"
#include "sys/stream.h"

namespace paddock::link {

// The host's end of one guest's link, on the event loop. It outlives its transports: while there is
// none, calls wait.
class Connection {
 public:
  // Carries the link over `transport` until that ends. Throws a protocol error if the guest misbehaves.
  Task<> run(sys::Stream transport);

  bool is_open() const { return endpoint_.is_open(); }
  bool has_calls() const { return endpoint_.open_channels() > 0; }

  // Ends every call, now and later, with `reason`.
  void close(const Error& reason);

 private:
  friend class Call;

  Task<> read_transport();
  Task<> write_transport();
  void flush();
  void report_violation(const Error& error);

  Endpoint endpoint_;
  std::optional<sys::Stream> transport_;
  bool write_blocked_ = false;
  sys::Event writer_needed_;
  std::optional<Error> violation_;
  std::optional<Error> closed_;
};

// One call to the agent, which is abandoned with this object.
class Call {
 public:
  enum class Input : std::uint8_t { none, streamed };

  Call(std::shared_ptr<Connection> connection, std::string_view method, std::string_view request,
       Input input = Input::none);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  // Empty if nothing came by the deadline. Throws the agent's error, or the reason that the link closed.
  Task<std::optional<Message>> receive(Deadline deadline);

  // Only with streamed input. It is queued, however much is waiting.
  void send(MessageType type, std::string_view payload);
  // Until little of that is left. Throws if the call has ended.
  Task<> wait_for_room(Deadline deadline);

  void finish();
  // Until the guest has finished too.
  Task<> wait_until_closed(Deadline deadline);

  // Runs a decoder on what the guest sent. If it throws, the guest has broken the protocol.
  template <class Decoder>
  auto decode(Decoder decoder) {
    try {
      return decoder();
    } catch (const Error& error) {
      throw violation(error);
    }
  }

 private:
  Error violation(const Error& cause);

  std::shared_ptr<Connection> connection_;
  std::shared_ptr<Channel> channel_;
  sys::Event changed_;
  unsigned received_ = 0;
};

Error no_answer();

template <class Reply>
Task<Reply> await_reply(Call& call, Deadline deadline) {
  const std::optional<Message> message = co_await call.receive(deadline);
  if (!message) throw no_answer();
  co_return call.decode([&] {
    if (message->type != MessageType::reply) throw Error(ErrorKind::protocol, "a message that is no reply");
    return sys::decode<Reply>(message->payload);
  });
}

}  // namespace paddock::link
