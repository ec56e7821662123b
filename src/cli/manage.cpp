
#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/output.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

std::string listing_path(const List& options) {
  std::vector<std::string> filters;
  if (!options.states.empty())
    filters.push_back("state=" + http::encode_for_url(fmt::to_string(fmt::join(options.states, ","))));
  for (const auto& [key, value] : metadata_from(options.metadata))
    filters.push_back(fmt::format("metadata.{}={}", http::encode_for_url(key), http::encode_for_url(value)));
  return fmt::format("/v1/sandboxes{}{}", filters.empty() ? "" : "?", fmt::join(filters, "&"));
}

Task<> list_all(ApiClient& api, const List& options) {
  const json::array sandboxes = co_await api.get_all(listing_path(options));
  if (options.json) co_return print_json(sandboxes);
  std::vector<std::vector<std::string>> rows{{"ID", "STATE", "TEMPLATE", "CREATED", "NAME"}};
  for (const json::value& sandbox : sandboxes) {
    rows.push_back({text_at(sandbox, "id"), text_at(sandbox, "state"), text_at(sandbox, "template"),
                    short_time(text_at(sandbox, "created_at")), text_at(sandbox, "name")});
  }
  print_table(rows);
}

Task<> inspect(ApiClient& api, std::string id) { print_json(co_await api.get(sandbox_path(id))); }

}  // namespace

Task<int> execute(Context& context, Create options) {
  ApiClient api(context.loop, require_server(context.paths));
  NewSandbox sandbox(context, api);
  std::exception_ptr error;
  int code = kOwnFailure;
  try {
    code = co_await interruptibly(context, sandbox.create(options.sandbox));
    if (code == 0)
      code = co_await interruptibly(context, copy_in(context, api, sandbox.id(), options.sandbox.copies));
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
  co_return co_await interruptibly(context, list_all(api, options));
}

Task<int> execute(Context& context, Inspect options) {
  ApiClient api(context.loop, require_server(context.paths));
  co_return co_await interruptibly(context, inspect(api, options.id));
}

Task<int> execute(Context& context, Remove options) {
  ApiClient api(context.loop, require_server(context.paths));
  const Each remove = [&](const std::string& id) { return delete_sandbox(context, api, id); };
  co_return co_await interruptibly(context, for_each_of(options.ids, "sandboxes were not deleted", remove));
}

Task<int> execute(Context& context, Env /*options*/) {
  const ServerAddress server = require_server(context.paths);
  const auto export_line = [](const char* name, const std::string& value) {
    return fmt::format("export {}={}\n", name, shell_word(value));
  };
  const std::string url = server.url.substr(0, server.url.find_last_not_of('/') + 1);
  std::string lines;
  for (const char* name : {"PADDOCK_URL", "SPACE_API_URL", "SPACE_DATA_PLANE_URL", "E2B_API_URL",
                           "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"})
    lines += export_line(name, url);
  for (const char* name : {"PADDOCK_API_KEY", "SPACE_API_TOKEN", "E2B_API_KEY"})
    lines += export_line(name, server.api_key);
  // The server names the domain of ports itself. This one keeps anything else from going to E2B's.
  print(lines + export_line("E2B_DOMAIN", "localhost"));
  co_return 0;
}

}  // namespace paddock::cli
