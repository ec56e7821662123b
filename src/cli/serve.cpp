#include "cli/commands.h"
#include "cli/disk_image.h"
#include "cli/home_lock.h"
#include "cli/lifecycle.h"
#include "cli/requirements.h"
#include "cli/stack.h"
#include "http/client.h"
#include "sys/ip.h"
#include "sys/log.h"
#include "sys/socket.h"
#include "sys/text.h"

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

std::string public_url_of(const Config& config, const sys::TcpListener& listener) {
  if (!config.public_url.empty()) return config.public_url;
  const bool has_tls = config.certificate_file.has_value();
  return (has_tls && !config.ingress_domain.empty() ? "https://" : "http://") + listener.address;
}

control::IngressSettings ingress_for(const Config& config, const sys::TcpListener& listener) {
  const http::Origin origin = http::parse_origin(public_url_of(config, listener));
  const bool is_local = listener.loopback && config.public_url.empty() && config.ingress_domain.empty();
  return {.domain = config.ingress_domain.empty() ? "localhost" : config.ingress_domain,
          .is_https = origin.is_https,
          .port = origin.port == (origin.is_https ? "443" : "80") ? "" : origin.port,
          .allows_public = config.allows_public_ports.value_or(is_local),
          .public_url = config.public_url};
}

// As a browser would name them.
std::vector<std::string> own_origins(const Config& config, const sys::TcpListener& listener) {
  std::vector<std::string> origins;
  if (!config.public_url.empty()) {
    const std::string& url = config.public_url;
    origins.push_back(sys::to_lower(url.substr(0, url.find_last_not_of('/') + 1)));
  }
  if (listener.loopback) {
    origins.push_back("http://" + listener.address);
    origins.push_back("http://localhost" + listener.address.substr(listener.address.rfind(':')));
  }
  return origins;
}

// It blocks.
http::TlsIdentity read_tls_identity(const Config& config) {
  const auto pem_in = [](const fs::path& file) {
    return std::string(sys::without_byte_order_mark(sys::read_file(file)));
  };
  try {
    return {pem_in(config.certificate_file.value()), pem_in(config.certificate_key_file.value())};
  } catch (const Error& error) {
    throw Error(ErrorKind::invalid, "`tls.certificate` and `tls.key`: {}", error.what());
  }
}

// So that a renewed certificate needs no restart.
Task<> reread_certificate(const Config& config, sys::Workers& workers, http::Server& server) {
  while (config.certificate_file) {
    co_await sys::sleep_until(after(1min));
    try {
      server.use_tls(co_await workers.run([&] { return read_tls_identity(config); }));
    } catch (const Error& error) {
      log::warning("keeping the earlier certificate; {}", error.what());
    }
  }
  co_await sys::sleep_until(kUntilCancelled);
}

Task<> serve_until_stopped(Context& context, Stack& stack, sys::TcpListener listener, Task<> upkeep) {
  const Paths& paths = context.paths;
  co_await stack.start(operator_key(paths));
  stack.http().listen(std::move(listener.socket));
  const std::string url = "http://" + listener.address;
  sys::replace_file(paths.url_file(), url + "\n");
  log::info("listening on {}; the API key is in {}", url, paths.key_file().native());
  co_await until_signal(context, std::move(upkeep));
  log::info("stopping; sandboxes go on running");
}

}  // namespace

Task<int> execute(Context& context, Serve options) {
  const Paths& paths = context.paths;
  Config config = Config::load(paths);
  use_keys_of_home(paths, config);
  require_usable_host(paths);
  const auto lock = HomeLock::try_acquire(paths, HomeLock::Holder::server);
  if (const auto command = lock ? std::nullopt : HomeLock::command_holding(paths))
    throw Error(ErrorKind::conflict, "{}: start the server once that has ended", *command);
  if (!lock) throw Error(ErrorKind::conflict, "a server is already running for {}", paths.home.native());
  mount_disk_image(paths);
  sys::TcpListener listener = listen_on(options.listen.value_or(config.listen));

  config.node.egress.api_port = sys::IpEndpoint::local_end_of(listener.socket.get()).value().port;
  config.control.iam.issuer = public_url_of(config, listener);
  std::optional<http::TlsIdentity> tls;
  if (config.certificate_file) tls = read_tls_identity(config);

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
  if (tls) stack.http().use_tls(*tls);
  if (!tls && !listener.loopback)
    log::warning("keys cross the network in the clear unless a proxy adds TLS (see `tls.certificate`)");
  stack.set_ingress(ingress_for(config, listener));
  stack.set_origins(own_origins(config, listener));
  co_await sys::finally(serve_until_stopped(context, stack, std::move(listener),
                                            reread_certificate(config, platform.workers, stack.http())),
                        stack.stop());
  fs::remove(paths.url_file());
  co_return 0;
}

}  // namespace paddock::cli
