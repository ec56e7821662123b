#pragma once

#include "http/message.h"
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

  void listen(sys::Fd listener);
  void serve(sys::Fd connection);
  Task<> stop() { return tasks_.stop(); }

 private:
  Task<> accept_all(sys::Stream listener);

  Loop& loop_;
  Handler& handler_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::http
