#pragma once

#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <boost/describe/enum.hpp>
#include <fmt/core.h>

namespace paddock {

// Each API maps a kind to its own status and code, once.
enum class ErrorKind : std::uint8_t {
  invalid,
  wrong_shape,
  wrong_method,
  wrong_media_type,
  too_large,
  unauthorized,
  forbidden,
  not_found,
  conflict,
  busy,
  idempotency_conflict,
  failed_precondition,
  rate_limited,
  quota_exceeded,
  no_capacity,
  not_ready,
  unavailable,
  timed_out,
  protocol,
  internal,
};
BOOST_DESCRIBE_ENUM(ErrorKind, invalid, wrong_shape, wrong_method, wrong_media_type, too_large, unauthorized,
                    forbidden, not_found, conflict, busy, idempotency_conflict, failed_precondition,
                    rate_limited, quota_exceeded, no_capacity, not_ready, unavailable, timed_out, protocol,
                    internal)

// The one exception type. Its message gives the action, the object, the cause and, if known, the remedy.
class Error : public std::runtime_error {
 public:
  using Details = std::vector<std::pair<std::string, std::string>>;

  template <class... Args>
  Error(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)), kind_(kind) {}

  static Error system(int cause, std::string_view action);

  // Adds a fact that programs can read, such as the field at fault.
  Error with(std::string key, std::string value) && {
    details_.emplace_back(std::move(key), std::move(value));
    return std::move(*this);
  }

  ErrorKind kind() const noexcept { return kind_; }
  // The errno behind it, or zero.
  int cause() const noexcept { return cause_; }
  const Details& details() const noexcept { return details_; }
  std::string_view detail(std::string_view key) const noexcept;

 private:
  ErrorKind kind_;
  int cause_ = 0;
  Details details_;
};

namespace sys {

// Returns a system call's result, or throws "cannot <action>: <errno's text>" if it is negative.
template <class Result, class... Args>
Result check(Result result, fmt::format_string<Args...> action, Args&&... args) {
  if (result >= 0) return result;
  const int cause = errno;
  throw Error::system(cause, fmt::format(action, std::forward<Args>(args)...));
}

// Untrusted bytes, made safe for a message or a log line: quoted, escaped, and cut to `limit` bytes.
std::string quote(std::string_view text, std::size_t limit = 256);

bool is_utf8(std::string_view text);
// With U+FFFD for each byte that is no part of a character.
std::string as_utf8(std::string_view bytes);

}  // namespace sys
}  // namespace paddock
