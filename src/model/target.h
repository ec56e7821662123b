#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sys/ip.h"

// What a network rule is about, and its one spelling in flags, settings and the API. docs/egress.md has
// the grammar.
namespace paddock::model {

// In lower case and without a final dot. Empty unless it is ASCII, and a name that no library could take
// for an address.
std::optional<std::string> parse_host_name(std::string_view text);

struct HostPattern {
  enum class Kind : std::uint8_t { name, subdomains, range, public_internet };

  // `candidate` comes from `parse_host_name`.
  bool covers_name(std::string_view candidate) const;
  bool overlaps(const HostPattern& other) const;

  Kind kind = Kind::name;
  std::string name;  // For subdomains, with its leading dot.
  sys::IpRange range;
};

enum class Scheme : std::uint8_t { unstated, http, https, tcp, passthrough };

struct PortRange {
  bool contains(std::uint16_t port) const { return port >= first && port <= last; }

  std::uint16_t first = 1;
  std::uint16_t last = 65535;
};

struct Target {
  // Throws with the cause.
  static Target parse(std::string_view text);

  // Whether it is about some requests only.
  bool is_narrow() const { return !methods.empty() || !path.empty(); }
  // `decoded` is a request's path, without its query.
  bool covers_path(std::string_view decoded) const;

  std::vector<std::string> methods;  // Empty: all.
  Scheme scheme = Scheme::unstated;
  HostPattern host;
  std::optional<PortRange> ports;  // Unset: the default, which depends on the target's use.
  std::string path;                // Decoded. Empty: all.
};

// The path that any server would see. Empty if servers differ on it, as over "..", "//" or "%2f".
std::optional<std::string> decode_plain_path(std::string_view encoded);

}  // namespace paddock::model
