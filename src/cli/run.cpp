#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/policy.h"
#include "cli/private_server.h"
#include "cli/remote_command.h"
#include "cli/remote_terminal.h"

namespace paddock::cli {
namespace {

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

Task<int> run_through(Context& context, ApiClient& api, const Run& options) {
  NewSandbox sandbox(context, api);
  int code = kOwnFailure;
  co_await sys::finally(create_and_run(context, api, sandbox, options, code), sandbox.discard());
  co_return code;
}

}  // namespace

Task<int> execute(Context& context, Run options) {
  // If this process is killed, nobody else knows to delete the sandbox.
  options.sandbox.idle.stages = {"delete:1h"};
  if (options.sandbox.snapshot && !find_server(context.paths))
    throw Error(ErrorKind::failed_precondition, "snapshots need a server (start one with `paddock serve`)");
  const PrivateServer::State state = options.sandbox.image
                                         ? PrivateServer::State::lasting
                                         : PrivateServer::state_for(options.sandbox.template_ref);
  const ServedWork work = [&](ApiClient& api) { return run_through(context, api, options); };
  co_return co_await with_any_server(context, state, work);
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
