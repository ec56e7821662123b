#pragma once

#include "api/call.h"

namespace paddock::api::native {

// The path's, which may be of any kind.
std::string session_id_of(const Call& call);

// Takes the token out of the request's headers, wherever it is. Throws if it is malformed, or in the URL.
struct PresentedToken {
  explicit PresentedToken(http::Request& request);

  std::optional<std::string> token;
  bool was_subprotocol = false;
};

bool is_attach_token(std::string_view text);

Task<model::Session> authorize_session(const Call& call, const std::optional<std::string>& token);

}  // namespace paddock::api::native
