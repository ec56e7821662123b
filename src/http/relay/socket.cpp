#include "http/relay/socket.h"

#include <sys/socket.h>

#include <array>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "sys/files.h"

namespace paddock::http {
namespace {

constexpr std::size_t kRecordSize = 16 * kKiB;

// Shared, so that an idle socket holds no buffer. No socket reads during another's `read`.
std::array<char, 256 * kKiB>& read_scratch() {
  thread_local std::array<char, 256 * kKiB> scratch;
  return scratch;
}

}  // namespace

// OpenSSL reads straight from the kernel, and writes into the socket's queue, which never refuses.
struct SocketBio {
  static Socket& socket_of(BIO* bio) { return *static_cast<Socket*>(BIO_get_data(bio)); }

  static int read(BIO* bio, char* buffer, int size) {
    Socket& socket = socket_of(bio);
    BIO_clear_retry_flags(bio);
    std::size_t count = socket.early_.copy(buffer, size);
    socket.early_.erase(0, count);
    if (count == 0) count = socket.receive_raw(buffer, size);
    if (count > 0 || socket.raw_ended_) return static_cast<int>(count);
    BIO_set_retry_read(bio);
    return -1;
  }

  static int write(BIO* bio, const char* data, int size) {
    if (Socket& socket = socket_of(bio); !socket.output_broken_) socket.wire_.append(data, size);
    return size;
  }

  static long control(BIO* bio, int command, long /*number*/, void* /*pointer*/) {
    return static_cast<long>(command == BIO_CTRL_FLUSH ||
                             (command == BIO_CTRL_EOF && socket_of(bio).raw_ended_));
  }

  static void attach(Socket& socket) {
    static const BIO_METHOD* const kMethod = [] {
      BIO_METHOD* method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "socket");
      BIO_meth_set_read(method, read);
      BIO_meth_set_write(method, write);
      BIO_meth_set_ctrl(method, control);
      return method;
    }();
    BIO* bio = BIO_new(kMethod);
    if (bio == nullptr) throw std::bad_alloc();
    BIO_set_data(bio, &socket);
    BIO_set_init(bio, 1);
    SSL_set_bio(socket.tls_.get(), bio, bio);
  }
};

Socket::Socket(sys::Reactor& reactor, sys::Fd fd) : Watch(reactor, std::move(fd)) {}

Socket::~Socket() = default;

Task<> Socket::wait_until_connected(Deadline until) {
  for (writable_ = false; !writable_;) co_await changed_.wait_for("a connection", until);
  if (!failed_) co_return;
  int cause = 0;
  socklen_t size = sizeof cause;
  ::getsockopt(fd(), SOL_SOCKET, SO_ERROR, &cause, &size);
  throw Error(ErrorKind::unavailable, "{}", std::generic_category().message(cause));
}

Task<> Socket::secure(TlsSession session, Deadline until) {
  tls_ = std::move(session);
  early_ = std::exchange(input_, {});
  SocketBio::attach(*this);
  for (;;) {
    const int result = SSL_do_handshake(tls_.get());
    const bool pending = result != 1 && SSL_get_error(tls_.get(), result) == SSL_ERROR_WANT_READ;
    const std::string problem = result == 1 || pending ? "" : explain_failure(tls_);
    // The last flight of a client can go with its first request.
    if (result != 1) flush();
    if (result == 1) co_return schedule();
    if (!pending) throw Error(ErrorKind::protocol, "{}", problem);
    if (backlog() > kCongestedFrom) throw Error(ErrorKind::protocol, "the peer does not read the handshake");
    co_await changed_.wait_for("the TLS handshake", until);
  }
}

Task<bool> Socket::wait_for_input(Deadline until) {
  for (;;) {
    flush();
    const std::string_view fresh = receive();
    input_.append(fresh);
    if (!fresh.empty() || input_ended_) co_return !fresh.empty();
    const bool changed = co_await changed_.wait(until);
    if (!changed) co_return false;
  }
}

bool Socket::chose_http2() const {
  const unsigned char* name = nullptr;
  unsigned length = 0;
  if (tls_) SSL_get0_alpn_selected(tls_.get(), &name, &length);
  return std::string_view(reinterpret_cast<const char*>(name), length) == "h2";
}

void Socket::set_owner(Owner& owner) {
  owner_ = &owner;
  schedule();
}

void Socket::on_turn() {
  if (owner_ != nullptr) {
    owner_->on_turn();
  } else {
    changed_.notify();
  }
}

bool Socket::may_move_bytes() {
  if (!throttle_ || throttle_->has_tokens()) return true;
  schedule_later();
  return false;
}

std::size_t Socket::receive_raw(char* buffer, std::size_t size) {
  if (!readable_ || raw_ended_ || !may_move_bytes()) return 0;
  const ssize_t count = ::recv(fd(), buffer, size, 0);
  if (count > 0) {
    // A short read has emptied the queue, which saves the call that would say so.
    readable_ = static_cast<std::size_t>(count) == size || hung_up_;
    progressed_ = true;
    if (throttle_) throttle_->spend(static_cast<double>(count));
    return count;
  }
  readable_ = false;
  raw_ended_ = count == 0 || errno != EAGAIN;
  // A write may have collected the error before this read could.
  input_broken_ = raw_ended_ && (count < 0 || output_broken_);
  return 0;
}

std::string_view Socket::receive() {
  auto& scratch = read_scratch();
  std::size_t size = 0;
  if (input_ended_) return {};
  if (!tls_) {
    size = receive_raw(scratch.data(), scratch.size());
    input_ended_ = raw_ended_;
  }
  bool more = readable_ && size > 0;
  for (int records = 0;
       tls_ && (readable_ || raw_ended_ || !early_.empty() || SSL_has_pending(tls_.get()) == 1);) {
    more = size + kRecordSize > scratch.size() || ++records > 256;
    if (more) break;
    const int count = SSL_read(tls_.get(), &scratch[size], static_cast<int>(kRecordSize));
    size += std::max(count, 0);
    if (count > 0) continue;
    const int error = SSL_get_error(tls_.get(), count);
    // OpenSSL also stops after each message of its own, such as a ticket.
    if (error == SSL_ERROR_WANT_READ && (SSL_want_read(tls_.get()) == 0 || !readable_)) break;
    if (error == SSL_ERROR_WANT_READ && !may_move_bytes()) break;
    if (error == SSL_ERROR_WANT_READ) continue;
    input_ended_ = true;
    input_broken_ = input_broken_ || error != SSL_ERROR_ZERO_RETURN;
    ERR_clear_error();
    break;
  }
  if (more) schedule();
  return {scratch.data(), size};
}

void Socket::encrypt(std::string_view data) {
  if (data.empty() || SSL_write(tls_.get(), data.data(), static_cast<int>(data.size())) > 0) return;
  ERR_clear_error();
  output_broken_ = true;
}

void Socket::write(std::string_view data) {
  if (output_broken_ || output_ending_) return;
  schedule();
  if (!tls_) {
    wire_.append(data);
    return;
  }
  if (!gathered_.empty() && gathered_.size() + data.size() >= kRecordSize) {
    const std::size_t room = kRecordSize - gathered_.size();
    encrypt(gathered_.append(data.substr(0, room)));
    gathered_.clear();
    data.remove_prefix(room);
  }
  const std::size_t whole_records = data.size() - data.size() % kRecordSize;
  encrypt(data.substr(0, whole_records));
  gathered_.append(data.substr(whole_records));
}

void Socket::flush() {
  encrypt(gathered_);
  gathered_.clear();
  if (sent_ < wire_.size() && writable_ && may_move_bytes()) {
    const ssize_t count = ::send(fd(), &wire_[sent_], wire_.size() - sent_, MSG_NOSIGNAL);
    // Input goes on: a server that answers early and hangs up has still answered.
    if (count < 0 && errno != EAGAIN) output_broken_ = true;
    sent_ += std::max<ssize_t>(count, 0);
    writable_ = sent_ == wire_.size();
    progressed_ = progressed_ || count > 0;
    if (throttle_ && count > 0) throttle_->spend(static_cast<double>(count));
  }
  if (output_broken_) sent_ = wire_.size();
  if (sent_ >= wire_.size() - sent_) wire_.erase(0, std::exchange(sent_, 0));
  if (!wire_.empty()) return;
  if (wire_.capacity() > kRecordSize) wire_.shrink_to_fit();
  if (gathered_.capacity() > 4 * kKiB) gathered_.shrink_to_fit();
  if (output_ending_ && !std::exchange(output_ended_, true)) ::shutdown(fd(), SHUT_WR);
}

void Socket::end_output() {
  if (output_ending_) return;
  if (tls_) {
    encrypt(std::exchange(gathered_, {}));
    if (SSL_shutdown(tls_.get()) < 0) ERR_clear_error();
  }
  output_ending_ = true;
  schedule();
}

void Socket::abandon() {
  output_broken_ = input_ended_ = input_broken_ = true;
  gathered_.clear();
  input_.clear();
  // Resets the connection at once, and empties the kernel's queues.
  const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
  if (::connect(fd(), &nowhere, sizeof nowhere) != 0) ::shutdown(fd(), SHUT_RDWR);
  schedule();
}

}  // namespace paddock::http
