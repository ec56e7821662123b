#pragma once

#include <map>
#include <optional>
#include <string>

#include "egress/protocol.h"
#include "http/relay/tls.h"

namespace paddock::egress {

// What the gateway shows a guest in place of a host's own certificate. The server signs each.
class Certificates {
 public:
  explicit Certificates(ControlChannel& server) : server_(server) {}

  bool has(const std::string& host) const;
  Task<http::TlsSession> accept_as(std::string host, Deadline deadline);
  void take(const Signing& signed_for_host);

 private:
  struct Issued {
    http::TlsServer::Certificate certificate;  // Null while the server is being asked.
    Time at;
  };

  ControlChannel& server_;
  std::optional<http::TlsServer> tls_;
  std::string public_key_;
  std::map<std::string, Issued> issued_;
  sys::Event arrived_;
};

}  // namespace paddock::egress
