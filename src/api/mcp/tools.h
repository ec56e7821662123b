#pragma once

#include <optional>
#include <string>

#include "api/mcp/workspace.h"

namespace paddock::api::mcp {

struct ToolResult {
  std::string text;
  bool is_error = false;
  std::optional<json::object> image{};
};

// `arguments` has only keys of the tool's schema, and all that it requires.
using Tool = Task<ToolResult> (*)(Workspace& workspace, const json::value& arguments);

// As `tools/list` gives them, from tools.json.
const json::array& tool_definitions();
bool has_tool(std::string_view name);
// The result of `tools/call`. A failure is a result too, so that the model reads its cause.
using WorkspaceSource = std::function<Task<std::unique_ptr<Workspace>>()>;
Task<json::object> call_tool(const WorkspaceSource& open_workspace, std::string name, json::value arguments);

// Throws unless `value` is in the range.
void require_range(const char* argument, std::int64_t value, std::int64_t least, std::int64_t most);

// sandbox_tools.cpp
Task<ToolResult> create_sandbox(Workspace& workspace, const json::value& arguments);
Task<ToolResult> list_sandboxes(Workspace& workspace, const json::value& arguments);
Task<ToolResult> delete_sandbox(Workspace& workspace, const json::value& arguments);
Task<ToolResult> fork_sandbox(Workspace& workspace, const json::value& arguments);
Task<ToolResult> checkpoint_sandbox(Workspace& workspace, const json::value& arguments);
Task<ToolResult> list_checkpoints(Workspace& workspace, const json::value& arguments);
Task<ToolResult> rollback_sandbox(Workspace& workspace, const json::value& arguments);
// command_tool.cpp
Task<ToolResult> run_command(Workspace& workspace, const json::value& arguments);
// file_tools.cpp
Task<ToolResult> read_file(Workspace& workspace, const json::value& arguments);
Task<ToolResult> write_file(Workspace& workspace, const json::value& arguments);
Task<ToolResult> list_files(Workspace& workspace, const json::value& arguments);
// `sandbox` is its path in the API.
Task<> upload(NativeClient& api, std::string sandbox, std::string path, std::string content, bool append);

}  // namespace paddock::api::mcp
