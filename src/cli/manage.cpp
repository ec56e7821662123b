#include <boost/algorithm/string/replace.hpp>

#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

// Indented for a reader. Boost.JSON writes only the compact form.
void append_indented(std::string& out, const json::value& value, std::size_t depth) {
  if (!value.is_structured() || json::serialize(value).size() <= 2) {
    out += json::serialize(value);
    return;
  }
  const char* separator = value.is_object() ? "{\n" : "[\n";
  const auto add = [&](std::string_view label, const json::value& item) {
    out.append(std::exchange(separator, ",\n")).append(2 * depth + 2, ' ').append(label);
    append_indented(out, item, depth + 1);
  };
  if (value.is_object()) {
    for (const auto& member : value.get_object()) add(json::serialize(member.key()) + ": ", member.value());
  } else {
    for (const auto& item : value.get_array()) add("", item);
  }
  out.append("\n").append(2 * depth, ' ').append(value.is_object() ? "}" : "]");
}

void print_json(const json::value& value) {
  std::string text;
  append_indented(text, value, 0);
  print(text + "\n");
}

void print_table(const json::array& sandboxes) {
  constexpr std::string_view kRow = "{:<40}  {:<8}  {:<12}  {:<20}  {}";
  const auto print_row = [&](const auto&... cells) {
    print(std::string(sys::trim(fmt::format(kRow, cells...))) + "\n");
  };
  print_row("ID", "STATE", "TEMPLATE", "CREATED", "NAME");
  for (const json::value& sandbox : sandboxes) {
    const std::string name = text_at(sandbox, "name");
    // A name is whatever its creator chose, and must not steer the terminal.
    const std::string quoted = sys::quote(name);
    print_row(text_at(sandbox, "id"), text_at(sandbox, "state"), text_at(sandbox, "template"),
              text_at(sandbox, "created_at").substr(0, 19) + "Z",
              quoted.size() == name.size() + 2 ? name : quoted);
  }
}

Task<> list_all(ApiClient& api, bool as_json) {
  json::array sandboxes;
  for (std::string target = "/v1/sandboxes?limit=1000";;) {
    const json::value page = co_await api.get(target);
    for (const json::value& sandbox : page.at("data").as_array()) sandboxes.push_back(sandbox);
    const std::string cursor = text_at(page, "next_cursor");
    if (cursor.empty()) break;
    target = "/v1/sandboxes?limit=1000&cursor=" + cursor;
  }
  if (as_json) {
    print_json(sandboxes);
  } else {
    print_table(sandboxes);
  }
}

Task<> inspect(ApiClient& api, std::string id) { print_json(co_await api.get(sandbox_path(id))); }

Task<> remove_all(Context& context, ApiClient& api, std::vector<std::string> ids) {
  std::size_t failures = 0;
  for (const std::string& id : ids) {
    try {
      co_await delete_sandbox(context, api, id);
    } catch (const Error& error) {
      if (ids.size() == 1) throw;
      tell(error.what());
      ++failures;
    }
  }
  if (failures > 0)
    throw Error(ErrorKind::internal, "{} of {} sandboxes were not deleted", failures, ids.size());
}

Task<int> interruptibly(Context& context, Task<> work) {
  const std::optional<int> signal = co_await until_signal(context, std::move(work));
  co_return signal ? 128 + *signal : 0;
}

}  // namespace

Task<int> execute(Context& context, Create options) {
  ApiClient api(context.loop, require_server(context.paths));
  NewSandbox sandbox(context, api);
  std::exception_ptr error;
  int code = kOwnFailure;
  try {
    code = co_await interruptibly(context, sandbox.create(options.sandbox));
    if (code == 0) {
      print(sandbox.id() + "\n");
      co_return 0;
    }
  } catch (const Error&) {
    error = std::current_exception();
  }
  co_await sandbox.discard();  // Nobody has learnt its id.
  if (error) std::rethrow_exception(error);
  co_return code;
}

Task<int> execute(Context& context, List options) {
  ApiClient api(context.loop, require_server(context.paths));
  co_return co_await interruptibly(context, list_all(api, options.json));
}

Task<int> execute(Context& context, Inspect options) {
  ApiClient api(context.loop, require_server(context.paths));
  co_return co_await interruptibly(context, inspect(api, options.id));
}

Task<int> execute(Context& context, Remove options) {
  ApiClient api(context.loop, require_server(context.paths));
  co_return co_await interruptibly(context, remove_all(context, api, options.ids));
}

Task<int> execute(Context& context, Env /*options*/) {
  const ServerAddress server = require_server(context.paths);
  const auto export_line = [](const char* name, const std::string& value) {
    return fmt::format("export {}='{}'\n", name, boost::replace_all_copy(value, "'", "'\\''"));
  };
  print(export_line("PADDOCK_URL", server.url) + export_line("PADDOCK_API_KEY", server.api_key) +
        export_line("SPACE_API_URL", server.url) + export_line("SPACE_DATA_PLANE_URL", server.url) +
        export_line("SPACE_API_TOKEN", server.api_key));
  co_return 0;
}

}  // namespace paddock::cli
