#include "cli/private_server.h"

#include <unistd.h>

#include "cli/disk_image.h"
#include "cli/lifecycle.h"
#include "cli/requirements.h"
#include "model/limits.h"
#include "sys/socket.h"

namespace paddock::cli {
namespace {

Config private_config(const Paths& paths) {
  Config config = Config::load(paths);
  config.node.pool_size = 0;
  config.node.pool_memory_mib = 0;
  config.node.sandboxes_die_with_server = true;
  require_usable_host(paths);
  return config;
}

Task<> keep_exit_code(Task<int> work, int& code) { code = co_await std::move(work); }

}  // namespace

PrivateServer::State PrivateServer::state_for(const std::string& template_ref) {
  const std::optional<model::TemplateRef> ref = model::parse_template_ref(template_ref);
  return ref && !model::built_in_named(ref->name) ? State::lasting : State::temporary;
}

PrivateServer::PrivateServer(Context& context, State state)
    : context_(context), config_(private_config(context.paths)) {
  if (state == State::temporary) folder_.emplace(context.paths.home / "runs");
}

Task<> PrivateServer::wait_for_home() {
  const Paths& paths = context_.paths;
  for (bool has_told = false;; co_await sys::sleep_until(after(50ms))) {
    home_ = HomeLock::try_acquire(paths, HomeLock::Holder::command);
    if (!home_) real_server_ = find_server(paths);
    if (home_ || real_server_) co_return;
    const std::optional<std::string> holder = HomeLock::command_holding(paths);
    if (holder && !std::exchange(has_told, true))
      tell(fmt::format("waiting: {} (under `paddock serve`, commands run side by side)", *holder));
  }
}

Task<> PrivateServer::prepare() {
  const Paths& paths = context_.paths;
  if (!folder_) {
    co_await wait_for_home();
    if (real_server_) co_return;
    use_keys_of_home(paths, config_);
    mount_disk_image(paths);
  }
  const fs::path state = folder_ ? folder_->path() : paths.home;
  sys::make_private_directory(state / "machines");
  co_await platform_.discover(context_, config_, state);
  // The sandboxes that a stopped server has left must outlive this process too.
  platform_.settings.sandboxes_die_with_server = fs::is_empty(state / "machines");
  // A script's stderr is the command's, so it is told only when this is news.
  if (platform_.fell_back_to_emulation() && (platform_.choice.is_new || ::isatty(STDERR_FILENO) == 1)) {
    tell(fmt::format("emulating the CPU, which is slow and a weaker boundary (see `paddock doctor`); {}",
                     platform_.choice.passed_over.back()));
  }
}

Task<> PrivateServer::run(const Work& work) {
  if (real_server_) {
    ApiClient api(context_.loop, *real_server_);
    co_return co_await work(api);
  }
  Stack stack(context_.loop, config_, platform_);
  co_await sys::finally(start_and_work(stack, work), stack.stop());
}

Task<> PrivateServer::start_and_work(Stack& stack, const Work& work) {
  const std::string key = home_ ? operator_key(context_.paths) : control::Keys::generate();
  co_await stack.start(key);
  const ApiClient::Connector connect = [&stack] {
    auto [ours, theirs] = sys::make_socket_pair();
    stack.http().serve(std::move(theirs));
    return std::move(ours);
  };
  ApiClient api(context_.loop, connect, home_ ? environment_variable("PADDOCK_API_KEY").value_or(key) : key);
  context_.serves_home = home_.has_value();
  if (home_) co_await delete_left_sandboxes(context_, api);
  co_await work(api);
}

Task<int> with_any_server(Context& context, PrivateServer::State state, const ServedWork& work) {
  if (const auto address = find_server(context.paths)) {
    ApiClient api(context.loop, *address);
    co_return co_await work(api);
  }
  PrivateServer server(context, state);
  int code = co_await interruptibly(context, server.prepare());
  const PrivateServer::Work served = [&](ApiClient& api) { return keep_exit_code(work(api), code); };
  if (code == 0) co_await server.run(served);
  co_return code;
}

}  // namespace paddock::cli
