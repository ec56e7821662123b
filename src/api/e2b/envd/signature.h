#pragma once

#include "api/call.h"

// URLs of files, which the SDKs sign with a sandbox's token.
namespace paddock::api::e2b {

bool is_signed(const http::Request& request);

// Throws unless the signature is good and in time. `sandbox_id` is empty if the request names none.
Task<control::SandboxTokens::Holder> find_signer(const Call& call, std::string sandbox_id);

}  // namespace paddock::api::e2b
