#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/network.h"

namespace paddock::egress {

// The operator's side of egress. docs/settings.md describes each.
struct Settings {
  std::vector<std::string> resolvers;
  std::vector<std::string> trust_ca_files;
  std::vector<std::string> allow_private;
  std::optional<std::vector<std::string>> ceiling;
  std::vector<std::string> deny;
  model::Profiles profiles;
  std::optional<std::string> proxy;
  bool proxy_resolves_names = false;
  std::size_t max_connections = 1024;
  std::uint64_t bytes_per_second = 0;
  std::optional<std::uint16_t> api_port;  // Shut on the host's own addresses, whatever is granted.
};
BOOST_DESCRIBE_STRUCT(Settings, (),
                      (resolvers, trust_ca_files, allow_private, ceiling, deny, profiles, proxy,
                       proxy_resolves_names, max_connections, bytes_per_second, api_port))

struct ProxyUrl {
  // Empty unless it is http://[USER:PASSWORD@]HOST:PORT, or the same with socks5.
  static std::optional<ProxyUrl> parse(std::string_view text);

  bool is_socks = false;
  std::string host;
  std::uint16_t port = 0;
  std::string user;
  std::string password;
};

// An address, or an address and a port.
bool is_resolver_address(std::string_view text);

}  // namespace paddock::egress
