#pragma once

#include "control/services.h"
#include "http/server.h"

namespace paddock::api::e2b {

// Takes what E2B's clients send to a sandbox: by its routing headers, by its host name, or by a signed URL.
class Proxy final : public http::Handler {
 public:
  Proxy(control::Services& services, http::Handler& rest) : services_(services), rest_(rest) {}

  Task<http::Response> handle(http::Request& request) override;
  http::Response refuse(const Error& error) override { return rest_.refuse(error); }

 private:
  Task<http::Response> serve(http::Request& request);

  control::Services& services_;
  http::Handler& rest_;
};

}  // namespace paddock::api::e2b
