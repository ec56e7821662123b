#include "cli/commands.h"
#include "cli/disk_image.h"
#include "cli/lifecycle.h"
#include "cli/requirements.h"
#include "cli/stack.h"
#include "http/client.h"
#include "sys/ip.h"
#include "sys/log.h"
#include "sys/socket.h"

namespace paddock::cli {
namespace {

sys::TcpListener listen_on(const std::string& address) {
  http::Origin origin;
  try {
    origin = http::parse_origin("http://" + address);
  } catch (const Error&) {
    throw Error(ErrorKind::invalid, "cannot listen on {}: that is not HOST:PORT", sys::quote(address));
  }
  return sys::listen_tcp(origin.host, origin.port);
}

void log_platform(const Platform& platform) {
  for (const std::string& reason : platform.choice.passed_over) log::info("passing over {}", reason);
  log::write(platform.fell_back_to_emulation() ? log::Level::warning : log::Level::info,
             fmt::format("the engine is {}; `paddock doctor` says what it protects against",
                         platform.choice.engine->name()));
  if (!platform.settings.cgroup) log::warning("sandboxes have no cgroup limits: {}", platform.why_no_cgroups);
}

Task<> serve_until_stopped(Context& context, Stack& stack, sys::TcpListener listener) {
  const Paths& paths = context.paths;
  if (!fs::exists(paths.key_file())) sys::replace_file(paths.key_file(), control::Keys::generate() + "\n");
  co_await stack.start(read_key_file(paths.key_file()));
  stack.http().listen(std::move(listener.socket));
  const std::string url = "http://" + listener.address;
  sys::replace_file(paths.url_file(), url + "\n");
  log::info("listening on {}; the API key is in {}", url, paths.key_file().native());
  co_await context.signals.next();
  log::info("stopping; sandboxes go on running");
}

}  // namespace

Task<int> execute(Context& context, Serve options) {
  const Paths& paths = context.paths;
  Config config = Config::load(paths);
  config.node.authority_file = paths.authority_file();
  config.node.snapshots_key_file = paths.snapshots_key_file();
  config.control.secrets_key_file = paths.secrets_key_file();
  require_usable_host(paths);
  const auto lock = sys::FileLock::try_acquire(paths.lock_file());
  if (!lock) throw Error(ErrorKind::conflict, "a server is already running for {}", paths.home.native());
  fs::remove(paths.url_file());
  mount_disk_image(paths);
  sys::TcpListener listener = listen_on(options.listen.value_or(config.listen));

  config.node.egress.api_port = sys::IpEndpoint::local_end_of(listener.socket.get()).value().port;
  Platform platform;
  const std::optional<int> signal =
      co_await until_signal(context, platform.discover(context, config, paths.home));
  if (signal) co_return 128 + *signal;
  if (platform.fell_back_to_emulation() && !listener.loopback) {
    throw Error(ErrorKind::failed_precondition,
                "there is no usable KVM ({}), and beyond loopback emulation must be chosen by name: read "
                "docs/security.md, then set engine = \"qemu-emulated\" in config.toml",
                platform.choice.passed_over.back());
  }
  log::to_stderr();
  log_platform(platform);
  Stack stack(context.loop, config, platform);
  co_await sys::finally(serve_until_stopped(context, stack, std::move(listener)), stack.stop());
  fs::remove(paths.url_file());
  co_return 0;
}

}  // namespace paddock::cli
