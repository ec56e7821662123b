#pragma once

#include <sys/socket.h>

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace paddock::sys {

// IPv4 or IPv6. An IPv4-mapped address is the IPv4 address, so no spelling hides one from a range.
class IpAddress {
 public:
  // Dotted decimal or RFC 4291's text, and none of libc's older forms.
  static std::optional<IpAddress> parse(std::string_view text);
  static IpAddress from_v4(std::uint32_t value);

  bool is_v4() const;
  std::uint32_t v4() const;
  std::string text() const;

  auto operator<=>(const IpAddress&) const = default;

 private:
  friend class IpRange;
  friend struct IpEndpoint;

  std::array<std::uint8_t, 16> bytes_{};
};

class IpRange {
 public:
  // "10.0.0.0/8", or one address.
  static std::optional<IpRange> parse(std::string_view text);

  // A range of one family never holds an address of the other.
  bool contains(const IpAddress& address) const;
  bool overlaps(const IpRange& other) const { return contains(other.base_) || other.contains(base_); }
  bool is_all_of_v4() const { return base_.is_v4() && prefix_ == kV4Prefix; }

  bool operator==(const IpRange&) const = default;

 private:
  static constexpr unsigned kV4Prefix = 96;

  IpAddress base_;
  unsigned prefix_ = 128;
};

struct IpEndpoint {
  // Empty for any other family.
  static std::optional<IpEndpoint> from(const sockaddr* source);
  static std::optional<IpEndpoint> local_end_of(int socket);
  static std::optional<IpEndpoint> far_end_of(int socket);

  // Returns the length.
  socklen_t store(sockaddr_storage& target) const;
  // As in a URL: "192.0.2.1:80", "[2001:db8::1]:80".
  std::string text() const;

  IpAddress address;
  std::uint16_t port = 0;
};

}  // namespace paddock::sys
