#pragma once

#include <string>

#include "api/mcp/protocol.h"

namespace paddock::api::mcp {

// MCP's stdio transport: one message a line.
struct LineStreams {
  std::function<Task<std::string>()> read;   // Empty at the end.
  std::function<Task<>(std::string)> write;  // Whole, and in the order of the calls.
};

// Until the input ends. The calls that are still in progress then are cancelled.
Task<> serve_lines(Loop& loop, LineStreams streams, WorkspaceSource open_workspace);

}  // namespace paddock::api::mcp
