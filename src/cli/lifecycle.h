#pragma once

#include <optional>
#include <string>

#include "cli/client.h"
#include "cli/options.h"

namespace paddock::cli {

// "NAME=VALUE", or "NAME" for the caller's own value.
json::object environment_from(const std::vector<std::string>& assignments);

// From "KEY=VALUE".
std::map<std::string, std::string> metadata_from(const std::vector<std::string>& assignments);
// From "VOLUME:PATH[:ro]".
json::array volume_mounts_from(const std::vector<std::string>& flags);
// Empty if no flag says anything.
std::optional<json::object> auto_lifecycle_from(const IdleOptions& options);

// Creates one sandbox, and can delete it again whenever that is interrupted or fails.
class NewSandbox {
 public:
  NewSandbox(Context& context, ApiClient& api) : context_(context), api_(api) {}

  // Shows progress until it runs.
  Task<> create(const SandboxOptions& options);
  Task<> discard();
  const std::string& id() const { return id_; }

 private:
  Task<> ask(http::ClientRequest request);

  Context& context_;
  ApiClient& api_;
  json::value accepted_;
  std::string id_;
};

// Those of commands that were killed while they served the home.
Task<> delete_left_sandboxes(Context& context, ApiClient& api);

// Returns when the sandbox is gone.
Task<> delete_sandbox(Context& context, ApiClient& api, const std::string& id);

// Waits for the operation that a request began, and returns its result. Throws unless it succeeds.
Task<json::value> await_operation(Context& context, ApiClient& api, const json::value& accepted);

// One of a sandbox's history, without its time.
std::string describe_event(const json::value& event);

// Goes on after a failure, and throws at the end: "2 of 3 <outcome>".
using Each = std::function<Task<>(const std::string&)>;
Task<> for_each_of(const std::vector<std::string>& names, std::string_view outcome, const Each& work);

// Runs `work` until it ends or a stop signal comes, and returns that signal.
Task<std::optional<int>> until_signal(Context& context, Task<> work);

// The same, as an exit code.
Task<int> interruptibly(Context& context, Task<> work);

}  // namespace paddock::cli
