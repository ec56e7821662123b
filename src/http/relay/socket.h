#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "http/relay/tls.h"
#include "sys/reactor.h"
#include "sys/token_bucket.h"

namespace paddock::http {

// A TCP connection, in TLS or not, that never waits: output is queued, and input is taken when it is there.
// Tasks set it up. Then an owner takes over, and gets a turn whenever there may be something to do.
class Socket final : public sys::Reactor::Watch {
 public:
  class Owner {
   public:
    virtual void on_turn() = 0;

   protected:
    ~Owner() = default;
  };

  // `fd` does not block. It may still be connecting.
  Socket(sys::Reactor& reactor, sys::Fd fd);
  ~Socket() override;

  // Bytes in both directions count against it.
  void throttle(std::shared_ptr<sys::TokenBucket> bytes) { throttle_ = std::move(bytes); }

  // These throw with the cause.
  Task<> wait_until_connected(Deadline until);
  // What has arrived and not been taken is the start of the handshake.
  Task<> secure(TlsSession session, Deadline until);
  // Sends what is queued, and returns once `arrived` has grown. False at the end of input or of the time.
  Task<bool> wait_for_input(Deadline until);

  std::string_view arrived() const { return input_; }
  void skip(std::size_t count) { input_.erase(0, count); }
  bool is_secure() const { return tls_ != nullptr; }
  bool chose_http2() const;

  void set_owner(Owner& owner);

  // Offers `take` the input that there is, and keeps what it leaves. It returns how much it took.
  template <class Take>
  void read(Take take, bool also_new = true) {
    const std::string_view fresh = also_new ? receive() : std::string_view();
    if (input_.empty()) {
      if (!fresh.empty()) input_ = fresh.substr(take(fresh));
      return;
    }
    // Set aside, so that `take` does not find it here as input that is still to come.
    std::string all = std::exchange(input_, {});
    all.append(fresh);
    all.erase(0, take(std::string_view(all)));
    if (!all.empty()) input_ = std::move(all);
  }

  void write(std::string_view data);
  // Sends what the kernel will take. An owner calls this at the end of its turn.
  void flush();
  // After what is queued.
  void end_output();
  // Drops what is queued, and makes the close a reset, so that the peer cannot take it for an orderly end.
  void abandon();

  std::size_t backlog() const { return gathered_.size() + wire_.size() - sent_; }
  bool congested() const { return backlog() >= kCongestedFrom; }
  bool may_have_input() const { return hung_up_ || !input_.empty(); }
  bool input_ended() const { return input_ended_; }
  // The input ended in a reset or a TLS error.
  bool input_broken() const { return input_broken_; }
  bool output_broken() const { return output_broken_ || failed_; }
  bool output_ended() const { return output_ended_; }
  bool expired() const { return deadline <= now(); }
  // Whether any byte has moved since the last call.
  bool made_progress() { return std::exchange(progressed_, false); }

 private:
  friend struct SocketBio;
  static constexpr std::size_t kCongestedFrom = std::size_t{64} * 1024;

  void on_turn() override;
  bool may_move_bytes();
  std::string_view receive();
  std::size_t receive_raw(char* buffer, std::size_t size);
  void encrypt(std::string_view data);

  std::shared_ptr<sys::TokenBucket> throttle_;
  TlsSession tls_;
  Owner* owner_ = nullptr;
  sys::Event changed_;
  std::string early_;  // TLS records that arrived before `secure`.
  std::string input_;
  std::string gathered_;  // Small writes, which share a record.
  std::string wire_;
  std::size_t sent_ = 0;
  bool raw_ended_ = false;
  bool input_ended_ = false;
  bool input_broken_ = false;
  bool output_ending_ = false;
  bool output_ended_ = false;
  bool output_broken_ = false;
  bool progressed_ = false;
};

}  // namespace paddock::http
