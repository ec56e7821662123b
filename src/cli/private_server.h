#pragma once

#include <functional>

#include "cli/client.h"
#include "cli/stack.h"

namespace paddock::cli {

// A server inside this process, for a command that finds none running. Its sandboxes and its state end with
// it.
class PrivateServer {
 public:
  explicit PrivateServer(Context& context);

  // Comes first. It may try engines, which can take minutes, and may be interrupted.
  Task<> prepare();
  // Serves for as long as `work` lasts.
  using Work = std::function<Task<>(ApiClient&)>;
  Task<> run(const Work& work);

 private:
  Task<> start_and_work(Stack& stack, const Work& work);

  Context& context_;
  Config config_;
  sys::TemporaryFolder folder_;  // If this process is killed, the next one removes it.
  std::optional<sys::FileLock> lock_;
  Platform platform_;
};

}  // namespace paddock::cli
