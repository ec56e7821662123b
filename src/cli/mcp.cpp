#include <unistd.h>

#include "api/mcp/lines.h"
#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/policy.h"
#include "cli/private_server.h"
#include "sys/ids.h"

namespace paddock::cli {

namespace {

namespace mcp = api::mcp;

// Messages are answered from the start. Only tools wait for the server, whose first start can take minutes.
class McpSession {
 public:
  McpSession(Context& context, Mcp options) : context_(context), options_(std::move(options)) {}

  Task<> run() {
    const std::optional<ServerAddress> server = find_server(context_.paths);
    if (server) {
      ApiClient api(context_.loop, *server);
      co_await take_grant(api);
      co_await sys::finally(converse(), clear_up());
      co_return;
    }
    if (options_.workspace)
      throw Error(ErrorKind::failed_precondition,
                  "--workspace needs a server (start one with `paddock serve`)");
    co_await sys::race(converse(), serve_alone());
  }

  int exit_code() const { return signal_ ? 128 + *signal_ : 0; }

 private:
  Task<> take_grant(ApiClient& api) {
    grant_.network_policy = co_await policy_from(api, options_.network);
    grant_.template_ref = options_.template_ref;
    grant_.workspace = options_.workspace.value_or(sys::random_hex(16));
    grant_.is_temporary = !options_.workspace;
    const std::string authorization(api.request("GET", "/").headers.find("authorization").value());
    access_ = {.connect = [&api] { return api.take_connection(); },
               .api_key = authorization.substr(authorization.find(' ') + 1)};
    ready_.notify();
  }

  Task<> serve_alone() {
    PrivateServer server(context_, PrivateServer::state_for(options_.template_ref));
    co_await server.prepare();
    const PrivateServer::Work work = [this](ApiClient& api) { return lend_until_cancelled(api); };
    co_await server.run(work);
  }

  Task<> lend_until_cancelled(ApiClient& api) {
    co_await take_grant(api);
    co_await sys::finally(sys::sleep_until(kUntilCancelled), clear_up());
  }

  Task<> converse() {
    mcp::LineStreams streams{
        .read = [this] { return context_.read(STDIN_FILENO); },
        .write = [this](std::string line) { return context_.write(STDOUT_FILENO, std::move(line)); }};
    mcp::WorkspaceSource source = [this] { return open_workspace(); };
    signal_ = co_await until_signal(context_,
                                    mcp::serve_lines(context_.loop, std::move(streams), std::move(source)));
  }

  Task<std::unique_ptr<mcp::Workspace>> open_workspace() {
    while (!access_.connect) co_await ready_.wait(kUntilCancelled);
    is_used_ = true;
    co_return std::make_unique<mcp::Workspace>(access_, grant_);
  }

  Task<> clear_up() {
    if (!is_used_ || !grant_.is_temporary) co_return;
    mcp::Workspace workspace(access_, grant_);
    try {
      co_await workspace.remove_all();
    } catch (const Error& error) {
      tell(fmt::format("cannot delete this session's sandboxes: {}", error.what()));
    }
  }

  Context& context_;
  Mcp options_;
  mcp::Grant grant_;
  mcp::Access access_;
  sys::Event ready_;
  bool is_used_ = false;
  std::optional<int> signal_;
};

}  // namespace

Task<int> execute(Context& context, Mcp options) {
  McpSession session(context, std::move(options));
  co_await session.run();
  co_return session.exit_code();
}

}  // namespace paddock::cli
