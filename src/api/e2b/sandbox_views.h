#pragma once

#include "api/e2b/wire.h"

namespace paddock::api::e2b {

// E2B has two states. A sandbox that is in neither is not there for it.
std::vector<model::SandboxState> states_shown_as(std::string_view name);
bool is_shown_as(std::string_view name, model::SandboxState state);

// Of the sandbox in the path. Throws unless E2B can show it.
Task<model::Sandbox> shown_sandbox(const Call& call);

// With the caller's tokens.
json::object connection_view(const Call& call, const model::Sandbox& sandbox);
Task<json::object> listed_view(const Call& call, const model::Sandbox& sandbox);
Task<json::object> detail_view(const Call& call, const model::Sandbox& sandbox);

}  // namespace paddock::api::e2b
