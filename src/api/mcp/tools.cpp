#include "api/mcp/tools.h"

#include <algorithm>
#include <map>

#include "api/mcp/text.h"
#include "api/mcp/tools.json.h"
#include "sys/log.h"

namespace paddock::api::mcp {

namespace {

// An error may quote a guest.
constexpr std::size_t kMostErrorBytes = 4000;

const std::map<std::string_view, Tool>& tools() {
  static const std::map<std::string_view, Tool> by_name{{"create_sandbox", create_sandbox},
                                                        {"run_command", run_command},
                                                        {"read_file", read_file},
                                                        {"write_file", write_file},
                                                        {"list_files", list_files},
                                                        {"checkpoint_sandbox", checkpoint_sandbox},
                                                        {"list_checkpoints", list_checkpoints},
                                                        {"rollback_sandbox", rollback_sandbox},
                                                        {"fork_sandbox", fork_sandbox},
                                                        {"list_sandboxes", list_sandboxes},
                                                        {"delete_sandbox", delete_sandbox}};
  return by_name;
}

// A model that invents an argument must not think that it had an effect.
void check_keys(const std::string& name, const json::value& arguments) {
  const auto is_named = [&name](const json::value& tool) { return text_of(tool, "name") == name; };
  const json::value& schema = std::ranges::find_if(tool_definitions(), is_named)->at("inputSchema");
  const json::object& known = schema.at("properties").as_object();
  for (const auto& given : arguments.as_object()) {
    if (known.contains(given.key())) continue;
    std::string names;
    for (const auto& property : known) names.append(names.empty() ? "" : ", ").append(property.key());
    throw Error(ErrorKind::invalid, "{} has no argument {}; it takes {}", name, sys::quote(given.key()),
                names.empty() ? "none" : names);
  }
  for (const json::value& required : schema.at("required").as_array()) {
    const std::string_view key = required.as_string();
    if (field_of(arguments, key).is_null())
      throw Error(ErrorKind::invalid, "{} needs the argument `{}`", name, key);
  }
}

}  // namespace

const json::array& tool_definitions() {
  static const json::array definitions = sys::parse_json(embedded::tools_json).as_array();
  return definitions;
}

bool has_tool(std::string_view name) { return tools().contains(name); }

Task<json::object> call_tool(const WorkspaceSource& open_workspace, std::string name, json::value arguments) {
  ToolResult result;
  try {
    check_keys(name, arguments);
    const std::unique_ptr<Workspace> workspace = co_await open_workspace();
    const Tool tool = tools().at(name);
    result = co_await tool(*workspace, arguments);
  } catch (const Error& error) {
    result = {.text = as_text(std::string_view(error.what()).substr(0, kMostErrorBytes)), .is_error = true};
  } catch (const std::exception& error) {
    log::error("the MCP tool {} failed: {}", name, error.what());
    result = {.text = "internal error: " + sys::quote(error.what()), .is_error = true};
  }
  json::array content;
  content.emplace_back(json::object{{"type", "text"}, {"text", result.text}});
  if (result.image) content.emplace_back(std::move(*result.image));
  json::object answer;
  answer["content"] = std::move(content);
  answer["isError"] = result.is_error;
  co_return answer;
}

void require_range(const char* argument, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value < least || value > most)
    throw Error(ErrorKind::invalid, "`{}` must be from {} to {}", argument, least, most);
}

}  // namespace paddock::api::mcp
