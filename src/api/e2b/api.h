#pragma once

#include "control/services.h"
#include "http/server.h"

namespace paddock::api::e2b {

// E2B's control plane. `rest` gets the paths that it does not have.
class Api final : public http::Handler {
 public:
  Api(control::Services& services, http::Handler& rest) : services_(services), rest_(rest) {}

  Task<http::Response> handle(http::Request& request) override;
  http::Response refuse(const Error& error) override { return rest_.refuse(error); }

 private:
  Task<http::Response> serve(http::Request& request);

  control::Services& services_;
  http::Handler& rest_;
};

}  // namespace paddock::api::e2b
