#pragma once

#include "http/message.h"
#include "http/relay/tls.h"
#include "sys/stream.h"

namespace paddock::http {

class Handler {
 public:
  virtual ~Handler() = default;
  // Runs to its end even if the client leaves.
  virtual Task<Response> handle(Request& request) = 0;
  // The answer to bytes that never became a request.
  virtual Response refuse(const Error& error) = 0;
};

// HTTP/1.1.
class Server {
 public:
  Server(Loop& loop, Handler& handler) : loop_(loop), handler_(handler), tasks_(loop) {}

  // From then on, only clients on this machine may do without TLS.
  void use_tls(TlsIdentity identity) { tls_ = std::move(identity); }
  void listen(sys::Fd listener);
  void serve(sys::Fd connection);
  Task<> stop() { return tasks_.stop(); }

 private:
  Task<> accept_all(sys::Stream listener);
  Task<> converse(sys::Stream socket);

  Loop& loop_;
  Handler& handler_;
  std::optional<TlsIdentity> tls_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::http
