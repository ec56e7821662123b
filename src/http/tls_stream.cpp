#include "http/tls_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "sys/files.h"

namespace paddock::http {
namespace {

class TlsStream final : public sys::Duplex {
 public:
  TlsStream(sys::Stream socket, TlsSession session)
      : socket_(std::move(socket)), session_(std::move(session)) {
    SSL_set_fd(session_.get(), socket_.fd());
  }

  Task<> shake_hands(Deadline deadline) {
    for (;;) {
      ERR_clear_error();
      const int result = SSL_do_handshake(session_.get());
      if (result == 1) co_return;
      if (!would_block(result)) throw Error(ErrorKind::unavailable, "{}", explain_failure(session_));
      co_await wait(deadline);
    }
  }

  Task<std::size_t> read(std::string& buffer, Deadline deadline) override {
    if (++reads_ % 16 == 0) co_await sys::yield();
    for (;;) {
      thread_local std::array<char, 16 * kKiB> record;
      ERR_clear_error();
      errno = 0;
      const int count = SSL_read(session_.get(), record.data(), record.size());
      const bool is_drained = errno == EAGAIN;
      if (count > 0) buffer.append(record.data(), count);
      if (count > 0 || !would_block(count)) co_return std::max(count, 0);
      // OpenSSL also stops after a message of its own, with more at hand.
      Task<> waiting = is_drained ? wait(deadline) : sys::yield();
      co_await std::move(waiting);
      if (Clock::now() > deadline)
        throw Error(ErrorKind::timed_out, "timed out waiting for the peer to write");
    }
  }

  Task<> write(std::string_view data, Deadline deadline) override {
    while (!data.empty()) {
      std::size_t count = 0;
      ERR_clear_error();
      const int result = SSL_write_ex(session_.get(), data.data(), data.size(), &count);
      if (result == 1) co_return;
      if (!would_block(result)) throw Error(ErrorKind::unavailable, "the peer closed the connection");
      co_await wait(deadline);
    }
  }

  void end_output() override {
    SSL_shutdown(session_.get());
    socket_.end_output();
  }

 private:
  bool would_block(int result) const {
    const int cause = SSL_get_error(session_.get(), result);
    return cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE;
  }

  Task<> wait(Deadline deadline) {
    return SSL_want_write(session_.get()) ? socket_.writable(deadline) : socket_.readable(deadline);
  }

  sys::Stream socket_;
  TlsSession session_;
  unsigned reads_ = 0;
};

}  // namespace

Task<std::unique_ptr<sys::Duplex>> secure(sys::Stream socket, TlsSession session, Deadline deadline) {
  auto stream = std::make_unique<TlsStream>(std::move(socket), std::move(session));
  co_await stream->shake_hands(deadline);
  co_return stream;
}

}  // namespace paddock::http
