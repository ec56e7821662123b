#include "egress/settings.h"

#include <boost/url/parse.hpp>

#include "sys/ip.h"

namespace paddock::egress {

std::optional<ProxyUrl> ProxyUrl::parse(std::string_view text) {
  const auto url = boost::urls::parse_uri(text);
  if (!url || (url->scheme() != "http" && url->scheme() != "socks5") || url->host().empty() ||
      url->port_number() == 0 || url->user().size() > 255 || url->password().size() > 255)
    return std::nullopt;
  return ProxyUrl{url->scheme() == "socks5", url->host_address(), url->port_number(), url->user(),
                  url->password()};
}

bool is_resolver_address(std::string_view text) {
  const auto url = boost::urls::parse_authority(text);
  return sys::IpAddress::parse(text) || (url && !url->has_userinfo() && url->port_number() != 0 &&
                                         sys::IpAddress::parse(url->host_address()));
}

}  // namespace paddock::egress
