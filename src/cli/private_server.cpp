#include "cli/private_server.h"

#include <unistd.h>

#include "cli/requirements.h"
#include "cli/stack.h"
#include "sys/ids.h"
#include "sys/socket.h"

namespace paddock::cli {

namespace {

// A private server's state. It goes with this object, or with the next one.
class PrivateFolder {
 public:
  explicit PrivateFolder(const fs::path& runs)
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

Task<> start_and_work(Context& context, Stack& stack, const std::function<Task<>(ApiClient&)>& work) {
  const std::string key = control::Keys::generate();
  co_await stack.start(key);
  const ApiClient::Connector connect = [&stack] {
    auto [ours, theirs] = sys::make_socket_pair();
    stack.http().serve(std::move(theirs));
    return std::move(ours);
  };
  ApiClient api(context.loop, connect, key);
  co_await work(api);
}

}  // namespace

Task<> with_private_server(Context& context, const std::function<Task<>(ApiClient&)>& work) {
  Config config = Config::load(context.paths);
  config.node.pool_size = 0;
  config.node.sandboxes_die_with_server = true;
  require_usable_host(context.paths);
  const PrivateFolder folder(context.paths.home / "runs");
  Platform platform;
  co_await platform.discover(context, config, folder.path());
  // A script's stderr is the command's, so it is told only when this is news.
  if (platform.fell_back_to_emulation() && (platform.choice.is_new || ::isatty(STDERR_FILENO) == 1)) {
    tell(fmt::format("emulating the CPU, which is slow and a weaker boundary (see `paddock doctor`); {}",
                     platform.choice.passed_over.back()));
  }
  Stack stack(context.loop, config, platform);
  co_await sys::finally(start_and_work(context, stack, work), stack.stop());
}

}  // namespace paddock::cli
