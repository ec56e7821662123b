#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/policy.h"
#include "cli/remote_command.h"
#include "cli/remote_terminal.h"
#include "cli/requirements.h"
#include "cli/stack.h"
#include "sys/ids.h"
#include "sys/socket.h"

namespace paddock::cli {
namespace {

// The state of a server that lives for one command. It goes with this object, or with the next run's.
class RunFolder {
 public:
  explicit RunFolder(const fs::path& runs)
      : folder_(runs / sys::random_hex(8)), lock_(sys::FileLock::try_acquire(path() / "lock")) {
    for (const fs::path& other : fs::directory_iterator(runs)) remove_if_abandoned(other);
    sys::make_private_directory(path() / "machines");
  }

  const fs::path& path() const { return folder_.path(); }

 private:
  // A run makes its machines' folder only once it holds its lock, and its VMM dies with it.
  static void remove_if_abandoned(const fs::path& folder) {
    std::error_code ignored;
    if (fs::exists(folder / "machines", ignored) && !sys::FileLock::is_held(folder / "lock")) {
      fs::remove_all(folder, ignored);
    }
  }

  sys::TemporaryFolder folder_;
  std::optional<sys::FileLock> lock_;
};

Task<int> run_command(Context& context, ApiClient& api, std::string sandbox_id,
                      const CommandOptions& options) {
  if (options.wants_terminal) {
    RemoteTerminal terminal(context, api, sandbox_id, options);
    co_return co_await terminal.run();
  }
  RemoteCommand command(context, api, sandbox_id, options);
  co_return co_await command.run();
}

Task<> explain_network(ApiClient& api, std::string sandbox_id, int code) {
  co_await tell_of_egress(api, sandbox_id, model::Verdict::deny);
  // Many programs show only the status of a 502, and not the cause in its body.
  if (code != 0) co_await tell_of_egress(api, sandbox_id, model::Verdict::error);
}

Task<> create_and_run(Context& context, ApiClient& api, NewSandbox& sandbox, const Run& options, int& code) {
  std::optional<int> signal = co_await until_signal(context, sandbox.create(options.sandbox));
  if (!signal)
    signal = co_await until_signal(
        context, copy_in(context, api, sandbox.id(), options.sandbox.copies, options.command.user));
  if (signal) {
    code = 128 + *signal;
    co_return;
  }
  code = co_await run_command(context, api, sandbox.id(), options.command);
  try {
    co_await until_signal(context, explain_network(api, sandbox.id(), code));
  } catch (const Error& error) {
    tell(fmt::format("cannot tell what was blocked: {}", error.what()));
  }
}

Task<> run_through(Context& context, ApiClient& api, const Run& options, int& code) {
  NewSandbox sandbox(context, api);
  co_await sys::finally(create_and_run(context, api, sandbox, options, code), sandbox.discard());
}

Task<> run_on(Context& context, Stack& stack, const Run& options, int& code) {
  const std::string key = control::Keys::generate();
  co_await stack.start(key);
  const ApiClient::Connector connect = [&stack] {
    auto [ours, theirs] = sys::make_socket_pair();
    stack.http().serve(std::move(theirs));
    return std::move(ours);
  };
  ApiClient api(context.loop, connect, key);
  co_await run_through(context, api, options, code);
}

// Without a server, a private one runs inside this process, so there is one path for both cases.
Task<> run_alone(Context& context, const Run& options, int& code) {
  Config config = Config::load(context.paths);
  config.node.pool_size = 0;
  config.node.sandboxes_die_with_server = true;
  require_usable_host(context.paths);
  const RunFolder folder(context.paths.home / "runs");
  Platform platform;
  const std::optional<int> signal =
      co_await until_signal(context, platform.discover(context, config, folder.path()));
  if (signal) {
    code = 128 + *signal;
    co_return;
  }
  // A script's stderr is the command's, so it is told only when this is news.
  if (platform.fell_back_to_emulation() && (platform.choice.is_new || ::isatty(STDERR_FILENO) == 1)) {
    tell(fmt::format("emulating the CPU, which is slow and a weaker boundary (see `paddock doctor`); {}",
                     platform.choice.passed_over.back()));
  }
  Stack stack(context.loop, config, platform);
  co_await sys::finally(run_on(context, stack, options, code), stack.stop());
}

}  // namespace

Task<int> execute(Context& context, Run options) {
  // If this process is killed, nobody else knows to delete the sandbox.
  options.sandbox.idle.stages = {"delete:1h"};
  int code = kOwnFailure;
  if (const auto server = find_server(context.paths)) {
    ApiClient api(context.loop, *server);
    co_await run_through(context, api, options, code);
  } else if (options.sandbox.snapshot) {
    throw Error(ErrorKind::failed_precondition, "snapshots need a server (start one with `paddock serve`)");
  } else {
    co_await run_alone(context, options, code);
  }
  co_return code;
}

Task<int> execute(Context& context, Exec options) {
  ApiClient api(context.loop, require_server(context.paths));
  co_return co_await run_command(context, api, options.id, options.command);
}

Task<int> execute(Context& context, Shell options) {
  Exec exec{.id = std::move(options.id),
            .command = {.argv = {"/bin/sh", "-c", R"(exec "${SHELL:-/bin/sh}" -l)"},
                        .cwd = std::move(options.cwd),
                        .user = std::move(options.user),
                        .env = std::move(options.env),
                        .wants_terminal = ::isatty(STDIN_FILENO) == 1}};
  return execute(context, std::move(exec));
}

}  // namespace paddock::cli
