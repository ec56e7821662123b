#include "http/tls_tunnel.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "http/relay/tls.h"
#include "sys/files.h"

namespace paddock::http {
namespace {

// A peer can make us owe it answers, which go out only with the next write.
constexpr std::size_t kMaxOwedBytes = 1 * kMiB;

class TlsTunnel final : public sys::Duplex {
 public:
  explicit TlsTunnel(std::shared_ptr<sys::Duplex> peer) : peer_(std::move(peer)) {
    const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(SSL_CTX_new(TLS_client_method()),
                                                               SSL_CTX_free);
    session_.reset(SSL_new(context.get()));
    if (!session_) throw std::bad_alloc();
    SSL_set_options(session_.get(), SSL_OP_NO_RENEGOTIATION);
    SSL_set_bio(session_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  }

  Task<> shake_hands(Deadline deadline) {
    for (;;) {
      ERR_clear_error();
      const int result = SSL_connect(session_.get());
      if (result != 1 && !wants_input(result))
        throw Error(ErrorKind::unavailable, "TLS failed: {}", explain_failure(session_));
      co_await send_owed(deadline);
      if (result == 1) co_return;
      const bool more = co_await receive(deadline);
      if (!more) throw Error(ErrorKind::unavailable, "it closed the connection, and may not speak TLS");
    }
  }

  Task<std::size_t> read(std::string& buffer, Deadline deadline) override {
    for (bool more = true; more; more = co_await receive(deadline)) {
      std::array<char, 16 * kKiB> record;
      ERR_clear_error();
      const int count = SSL_read(session_.get(), record.data(), record.size());
      if (count > 0) buffer.append(record.data(), count);
      if (count > 0 || !wants_input(count)) co_return std::max(count, 0);
    }
    co_return 0;
  }

  Task<> write(std::string_view data, Deadline deadline) override {
    std::size_t count = 0;
    if (!data.empty() && SSL_write_ex(session_.get(), data.data(), data.size(), &count) != 1)
      throw Error(ErrorKind::unavailable, "the peer closed the connection");
    co_await send_owed(deadline);
  }

  void end_output() override { peer_->end_output(); }
  Task<> drain(Deadline deadline) override { return peer_->drain(deadline); }

 private:
  bool wants_input(int result) const { return SSL_get_error(session_.get(), result) == SSL_ERROR_WANT_READ; }

  Task<bool> receive(Deadline deadline) {
    if (BIO_ctrl_pending(SSL_get_wbio(session_.get())) > kMaxOwedBytes)
      throw Error(ErrorKind::protocol, "it floods us with TLS messages");
    std::string bytes;
    co_await peer_->read(bytes, deadline);
    co_return BIO_write(SSL_get_rbio(session_.get()), bytes.data(), static_cast<int>(bytes.size())) > 0;
  }

  Task<> send_owed(Deadline deadline) {
    BIO* owed = SSL_get_wbio(session_.get());
    std::string bytes(BIO_ctrl_pending(owed), '\0');
    if (BIO_read(owed, bytes.data(), static_cast<int>(bytes.size())) > 0)
      co_await peer_->write(bytes, deadline);
  }

  std::shared_ptr<sys::Duplex> peer_;
  TlsSession session_;
};

}  // namespace

Task<std::shared_ptr<sys::Duplex>> secure_unchecked(std::shared_ptr<sys::Duplex> peer, Deadline deadline) {
  const auto tunnel = std::make_shared<TlsTunnel>(std::move(peer));
  co_await tunnel->shake_hands(deadline);
  co_return tunnel;
}

}  // namespace paddock::http
