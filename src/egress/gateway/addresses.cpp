#include "egress/gateway/addresses.h"

#include <ifaddrs.h>

#include <memory>

#include "sys/text.h"

namespace paddock::egress {
namespace {

std::vector<sys::IpRange> ranges_in(std::string_view list) {
  std::vector<sys::IpRange> ranges;
  for (const std::string_view text : sys::split(list, ' '))
    ranges.push_back(sys::IpRange::parse(text).value());
  return ranges;
}

bool any_contains(const std::vector<sys::IpRange>& ranges, const sys::IpAddress& address) {
  return std::ranges::any_of(ranges, [&](const sys::IpRange& range) { return range.contains(address); });
}

}  // namespace

bool is_public(const sys::IpAddress& address) {
  // IANA's special-purpose registries, and Azure's host agent, which has a public address.
  static const auto kSpecial = ranges_in(
      "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 "
      "192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 168.63.129.16 "
      "2001::/23 2001:db8::/32 2002::/16 3fff::/20");
  // The rest of IPv6 includes every form that wraps an IPv4 address.
  static const auto kUnicast = ranges_in("0.0.0.0/0 2000::/3");
  return any_contains(kUnicast, address) && !any_contains(kSpecial, address);
}

Fence::Fence(const Settings& settings) : api_port_(settings.api_port) {
  for (const std::string& text : settings.allow_private)
    granted_.push_back(sys::IpRange::parse(text).value());
}

bool Fence::lets_through(const sys::IpEndpoint& endpoint) {
  static const auto kLocal = ranges_in("0.0.0.0/8 127.0.0.0/8 ::/127");
  if (endpoint.port == api_port_ && (is_own(endpoint.address) || any_contains(kLocal, endpoint.address)))
    return false;
  return is_outside(endpoint.address) || any_contains(granted_, endpoint.address);
}

bool Fence::is_own(const sys::IpAddress& address) {
  if (Clock::now() > own_known_until_) {
    ifaddrs* list = nullptr;
    if (::getifaddrs(&list) != 0) return true;  // Shut, until it is known.
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);
    own_.clear();
    for (const ifaddrs* item = list; item != nullptr; item = item->ifa_next) {
      if (const auto own = sys::IpEndpoint::from(item->ifa_addr)) own_.push_back(own->address);
    }
    own_known_until_ = after(250ms);
  }
  return std::ranges::find(own_, address) != own_.end();
}

}  // namespace paddock::egress
