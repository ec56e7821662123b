#pragma once

#include "api/call.h"

namespace paddock::api::native {

// The fields that commands, process sessions and terminal sessions have in common.
model::Command parse_command(const json::value& source);
model::TerminalSize parse_terminal_size(const json::value& source, const char* field);
std::uint16_t parse_port(std::optional<std::int64_t> number);
// Throws unless it could name a file.
std::string checked_path(const std::optional<std::string>& path, const char* field);

Task<control::IssuedSession> issue_session(const Call& call, model::SessionTarget target,
                                           std::optional<model::Command> command);
json::object command_view(const control::IssuedSession& issued);

}  // namespace paddock::api::native
