#include "cli/private_server.h"

#include <unistd.h>

#include "cli/requirements.h"
#include "sys/ids.h"
#include "sys/socket.h"

namespace paddock::cli {

namespace {

Config private_config(const Paths& paths) {
  Config config = Config::load(paths);
  config.node.pool_size = 0;
  config.node.sandboxes_die_with_server = true;
  require_usable_host(paths);
  return config;
}

// A run makes its machines' folder only once it holds its lock, and its VMMs die with it.
void remove_if_abandoned(const fs::path& folder) {
  std::error_code ignored;
  if (fs::exists(folder / "machines", ignored) && !sys::FileLock::is_held(folder / "lock"))
    fs::remove_all(folder, ignored);
}

}  // namespace

PrivateServer::PrivateServer(Context& context)
    : context_(context),
      config_(private_config(context.paths)),
      folder_(context.paths.home / "runs" / sys::random_hex(8)),
      lock_(sys::FileLock::try_acquire(folder_.path() / "lock")) {
  for (const fs::path& other : fs::directory_iterator(folder_.path().parent_path()))
    remove_if_abandoned(other);
  sys::make_private_directory(folder_.path() / "machines");
}

Task<> PrivateServer::prepare() {
  co_await platform_.discover(context_, config_, folder_.path());
  // A script's stderr is the command's, so it is told only when this is news.
  if (platform_.fell_back_to_emulation() && (platform_.choice.is_new || ::isatty(STDERR_FILENO) == 1)) {
    tell(fmt::format("emulating the CPU, which is slow and a weaker boundary (see `paddock doctor`); {}",
                     platform_.choice.passed_over.back()));
  }
}

Task<> PrivateServer::run(const Work& work) {
  Stack stack(context_.loop, config_, platform_);
  co_await sys::finally(start_and_work(stack, work), stack.stop());
}

Task<> PrivateServer::start_and_work(Stack& stack, const Work& work) {
  const std::string key = control::Keys::generate();
  co_await stack.start(key);
  const ApiClient::Connector connect = [&stack] {
    auto [ours, theirs] = sys::make_socket_pair();
    stack.http().serve(std::move(theirs));
    return std::move(ours);
  };
  ApiClient api(context_.loop, connect, key);
  co_await work(api);
}

}  // namespace paddock::cli
