#pragma once

#include "control/services.h"
#include "http/server.h"

namespace paddock::api::native {

// SPACE's API: finds the route, checks the credential, and puts errors in their envelope.
class Api final : public http::Handler {
 public:
  explicit Api(control::Services& services) : services_(services) {}

  Task<http::Response> handle(http::Request& request) override;
  http::Response refuse(const Error& error) override;

 private:
  control::Services& services_;
};

}  // namespace paddock::api::native
