#pragma once

#include <functional>

#include "cli/client.h"
#include "cli/home_lock.h"
#include "cli/scratch_folder.h"
#include "cli/stack.h"

namespace paddock::cli {

// A server inside this process, for a command that finds none running. It has no listener and no pool.
class PrivateServer {
 public:
  enum class State : std::uint8_t {
    temporary,  // It ends with the server.
    lasting,    // PADDOCK_HOME's own, with its templates. Only one process at a time has that.
  };
  static State state_for(const std::string& template_ref);

  PrivateServer(Context& context, State state);

  // Comes first. It may wait for the home and try engines, which can take minutes, and may be interrupted.
  Task<> prepare();
  // Serves for as long as `work` lasts. If a real server has come up meanwhile, `work` gets that one.
  using Work = std::function<Task<>(ApiClient&)>;
  Task<> run(const Work& work);

 private:
  Task<> wait_for_home();
  Task<> start_and_work(Stack& stack, const Work& work);

  Context& context_;
  Config config_;
  std::optional<ScratchFolder> folder_;
  std::optional<HomeLock> home_;
  std::optional<ServerAddress> real_server_;
  Platform platform_;
};

// Runs `work` on the server that is up, or else on a private one. Returns the exit code that `work` returns.
using ServedWork = std::function<Task<int>(ApiClient&)>;
Task<int> with_any_server(Context& context, PrivateServer::State state, const ServedWork& work);

}  // namespace paddock::cli
