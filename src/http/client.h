#pragma once

#include <memory>

#include "http/message.h"
#include "http/relay/tls.h"
#include "sys/files.h"

namespace paddock::http {

struct Origin {
  std::string host;
  std::string port;
  bool is_https = false;
};

// Takes "http://HOST[:PORT]", or the same with https, and nothing more.
Origin parse_origin(std::string_view url);

struct ClientRequest {
  std::string method;
  std::string target;
  Headers headers;
  std::string body;
  // In place of `body`: called until it gives nothing.
  std::function<Task<std::string>()> more_body;
};

// As one value of a query.
std::string encode_for_url(std::string_view text);
// Throws if an escape is malformed. A "+" stays as it is.
std::string decode_from_url(std::string_view text);

// One HTTP/1.1 connection, for one exchange at a time.
class Client {
 public:
  // With `tls`, the first exchange begins with a handshake.
  Client(Loop& loop, sys::Fd socket, std::string host, TlsSession tls = nullptr);
  ~Client();

  // Returns the status and the headers. The body follows through `read_some` or `read_all`.
  Task<Response> send(const ClientRequest& request, Deadline deadline);
  // Empty at the end of the body.
  Task<std::string> read_some(Deadline deadline);
  Task<std::string> read_all(Deadline deadline, std::size_t limit = 32 * kMiB);
  bool reusable() const;
  // After a 101. This object still owns the connection.
  Upgraded take_over();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace paddock::http
