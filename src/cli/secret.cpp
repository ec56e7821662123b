#include <termios.h>

#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/output.h"
#include "model/network_rules.h"

namespace paddock::cli {
namespace {

// While it exists, a terminal on stdin does not show what is typed.
class HiddenInput {
 public:
  HiddenInput() : is_terminal_(::tcgetattr(STDIN_FILENO, &before_) == 0) {
    termios hidden = before_;
    hidden.c_lflag = (hidden.c_lflag & ~ECHO) | ECHONL;
    if (is_terminal_) ::tcsetattr(STDIN_FILENO, TCSANOW, &hidden);
  }
  HiddenInput(const HiddenInput&) = delete;
  HiddenInput& operator=(const HiddenInput&) = delete;
  ~HiddenInput() {
    if (is_terminal_) ::tcsetattr(STDIN_FILENO, TCSANOW, &before_);
  }

  bool is_terminal() const { return is_terminal_; }

 private:
  termios before_{};
  bool is_terminal_;
};

// Never from an argument, which other users and the shell's history could see.
Task<std::string> read_value(Context& context, const SecretSet& options) {
  if (options.from_env) {
    const auto value = environment_variable(options.from_env->c_str());
    if (!value) throw Error(ErrorKind::invalid, "you have no variable {}", sys::quote(*options.from_env));
    co_return *value;
  }
  const HiddenInput input;
  if (input.is_terminal()) tell("type the value, and press Enter");
  std::string value;
  for (bool more = true; more && value.size() <= 2 * model::kMaxSecretBytes;) {
    const std::string part = co_await context.read(STDIN_FILENO);
    value += part;
    more = !part.empty() && !input.is_terminal();
  }
  co_return value;
}

Task<> set_secret(Context& context, ApiClient& api, SecretSet options) {
  const std::string path = secret_path(options.name);
  json::object body{{"arn", sys::to_json(options.arn)}};
  const std::string value = co_await read_value(context, options);
  body["value"] = model::clean_secret_value(value);
  if (!options.destinations.empty()) body["destinations"] = sys::to_json(options.destinations);
  try {
    co_await api.send(api.request("PUT", path, body));
  } catch (const Error& error) {
    if (error.detail("field") != "destinations") throw;
    throw Error(ErrorKind::invalid, "{}: name each with --to HOST", error.what());
  }
}

Task<> list_secrets(ApiClient& api, bool as_json) {
  const json::array secrets = co_await api.get_all("/v1/secrets");
  if (as_json) co_return print_json(secrets);
  std::vector<std::vector<std::string>> rows{{"NAME", "SOURCE", "UPDATED", "DESTINATIONS"}};
  for (const json::value& secret : secrets) {
    const std::string updated = text_at(secret, "updated_at");
    rows.push_back({text_at(secret, "name"), text_at(secret, "source"),
                    updated.empty() ? "" : short_time(updated),
                    fmt::to_string(fmt::join(
                        sys::from_json<std::vector<std::string>>(secret.at("destinations")), ", "))});
  }
  print_table(rows);
}

Task<> delete_secret(ApiClient& api, const std::string& name) {
  co_await api.send(api.request("DELETE", secret_path(name)));
}

}  // namespace

Task<int> execute(Context& context, SecretSet options) {
  ApiClient api(context.loop, require_server(context.paths));
  co_return co_await interruptibly(context, set_secret(context, api, options));
}

Task<int> execute(Context& context, SecretList options) {
  ApiClient api(context.loop, require_server(context.paths));
  co_return co_await interruptibly(context, list_secrets(api, options.json));
}

Task<int> execute(Context& context, SecretRemove options) {
  ApiClient api(context.loop, require_server(context.paths));
  const Each remove = [&](const std::string& name) { return delete_secret(api, name); };
  co_return co_await interruptibly(context, for_each_of(options.names, "secrets were not deleted", remove));
}

}  // namespace paddock::cli
