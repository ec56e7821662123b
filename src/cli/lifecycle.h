#pragma once

#include <optional>
#include <string>

#include "cli/client.h"
#include "cli/options.h"

namespace paddock::cli {

// "NAME=VALUE", or "NAME" for the caller's own value.
json::object environment_from(const std::vector<std::string>& assignments);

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

// Returns when the sandbox is gone.
Task<> delete_sandbox(Context& context, ApiClient& api, const std::string& id);

// Goes on after a failure, and throws at the end.
using Deletion = std::function<Task<>(const std::string&)>;
Task<> delete_each(const std::vector<std::string>& names, const char* plural, const Deletion& remove);

// Runs `work` until it ends or a stop signal comes, and returns that signal.
Task<std::optional<int>> until_signal(Context& context, Task<> work);

// The same, as an exit code.
Task<int> interruptibly(Context& context, Task<> work);

}  // namespace paddock::cli
