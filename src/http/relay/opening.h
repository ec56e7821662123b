#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace paddock::http {

// What a client's first bytes are, by the reading of the most lenient server.
struct Opening {
  enum class Kind : std::uint8_t { incomplete, tls, malformed_tls, http, other };

  // `incomplete` only below a bound on the size.
  static Opening of(std::string_view bytes);

  Kind kind = Kind::incomplete;
  std::optional<std::string> server_name;  // As the client wrote it.
  bool hides_name = false;                 // It offers Encrypted Client Hello, or pretends to.
};

// A fatal TLS alert, for a client that has sent its hello: "access denied".
constexpr std::string_view kAccessDeniedAlert{"\x15\x03\x03\x00\x02\x02\x31", 7};

}  // namespace paddock::http
