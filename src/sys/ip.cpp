#include "sys/ip.h"

#include <arpa/inet.h>

#include <cstring>

#include <fmt/format.h>

#include "sys/text.h"

namespace paddock::sys {
namespace {

constexpr std::size_t kV4Offset = 12;
constexpr std::array<std::uint8_t, kV4Offset> kV4Mapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

}  // namespace

std::optional<IpAddress> IpAddress::parse(std::string_view text) {
  if (text.size() >= INET6_ADDRSTRLEN || !is_word(text, ".:")) return std::nullopt;
  const std::string terminated(text);
  if (in_addr v4{}; ::inet_pton(AF_INET, terminated.c_str(), &v4) == 1) return from_v4(ntohl(v4.s_addr));
  IpAddress address;
  if (::inet_pton(AF_INET6, terminated.c_str(), address.bytes_.data()) == 1) return address;
  return std::nullopt;
}

IpAddress IpAddress::from_v4(std::uint32_t value) {
  IpAddress address;
  std::ranges::copy(kV4Mapped, address.bytes_.begin());
  value = htonl(value);
  std::memcpy(&address.bytes_[kV4Offset], &value, sizeof value);
  return address;
}

bool IpAddress::is_v4() const { return std::equal(kV4Mapped.begin(), kV4Mapped.end(), bytes_.begin()); }

std::uint32_t IpAddress::v4() const {
  std::uint32_t value = 0;
  std::memcpy(&value, &bytes_[kV4Offset], sizeof value);
  return ntohl(value);
}

std::string IpAddress::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return ::inet_ntop(is_v4() ? AF_INET : AF_INET6, &bytes_[is_v4() ? kV4Offset : 0], text.data(),
                     text.size());
}

std::optional<IpRange> IpRange::parse(std::string_view text) {
  const auto parts = split(text, '/');
  const auto base = IpAddress::parse(parts[0]);
  if (!base || parts.size() > 2) return std::nullopt;
  IpRange range;
  range.base_ = *base;
  if (parts.size() == 1) return range;
  const auto length = parse_number<std::uint8_t>(parts[1]);
  range.prefix_ = length.value_or(255) + (parts[0].find(':') == std::string_view::npos ? kV4Prefix : 0);
  if (range.prefix_ > 128 || (base->is_v4() && range.prefix_ < kV4Prefix)) return std::nullopt;
  return range;
}

bool IpRange::contains(const IpAddress& address) const {
  const unsigned whole = prefix_ / 8;
  const unsigned bits = prefix_ % 8;
  return address.is_v4() == base_.is_v4() &&
         std::memcmp(address.bytes_.data(), base_.bytes_.data(), whole) == 0 &&
         (bits == 0 || (address.bytes_.at(whole) ^ base_.bytes_.at(whole)) >> (8 - bits) == 0);
}

std::optional<IpEndpoint> IpEndpoint::from(const sockaddr* source) {
  if (source != nullptr && source->sa_family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(source);
    return IpEndpoint{IpAddress::from_v4(ntohl(v4->sin_addr.s_addr)), ntohs(v4->sin_port)};
  }
  if (source == nullptr || source->sa_family != AF_INET6) return std::nullopt;
  const auto* v6 = reinterpret_cast<const sockaddr_in6*>(source);
  IpEndpoint endpoint{.address = {}, .port = ntohs(v6->sin6_port)};
  std::memcpy(endpoint.address.bytes_.data(), &v6->sin6_addr, sizeof v6->sin6_addr);
  return endpoint;
}

namespace {

std::optional<IpEndpoint> end_of(int socket, decltype(::getsockname) ask) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  ask(socket, reinterpret_cast<sockaddr*>(&storage), &length);
  return IpEndpoint::from(reinterpret_cast<sockaddr*>(&storage));
}

}  // namespace

std::optional<IpEndpoint> IpEndpoint::local_end_of(int socket) { return end_of(socket, ::getsockname); }
std::optional<IpEndpoint> IpEndpoint::far_end_of(int socket) { return end_of(socket, ::getpeername); }

socklen_t IpEndpoint::store(sockaddr_storage& target) const {
  target = {};
  if (address.is_v4()) {
    auto& v4 = reinterpret_cast<sockaddr_in&>(target);
    v4.sin_family = AF_INET;
    v4.sin_port = htons(port);
    v4.sin_addr.s_addr = htonl(address.v4());
    return sizeof v4;
  }
  auto& v6 = reinterpret_cast<sockaddr_in6&>(target);
  v6.sin6_family = AF_INET6;
  v6.sin6_port = htons(port);
  std::memcpy(&v6.sin6_addr, address.bytes_.data(), sizeof v6.sin6_addr);
  return sizeof v6;
}

std::string IpEndpoint::text() const {
  return fmt::format(fmt::runtime(address.is_v4() ? "{}:{}" : "[{}]:{}"), address.text(), port);
}

}  // namespace paddock::sys
