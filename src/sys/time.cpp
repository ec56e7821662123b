#include "sys/time.h"

#include <array>
#include <ctime>

#include <fmt/core.h>

namespace paddock::sys {

std::string to_rfc3339(Time time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  const std::time_t since_epoch = seconds.time_since_epoch().count();
  std::tm parts{};
  if (::gmtime_r(&since_epoch, &parts) == nullptr) return "9999-12-31T23:59:59Z";
  std::array<char, 32> text{};
  const std::size_t length = std::strftime(text.data(), text.size(), "%FT%T", &parts);
  return fmt::format("{}.{:06}Z", std::string_view(text.data(), length), (time - seconds).count());
}

std::optional<Time> parse_rfc3339(const std::string& text) {
  std::tm parts{};
  const char* rest = ::strptime(text.c_str(), "%FT%T", &parts);
  if (rest == nullptr) return std::nullopt;
  Time::duration fraction{};
  if (*rest == '.') {
    ++rest;
    for (Time::duration unit = 100ms; *rest >= '0' && *rest <= '9'; unit /= 10)
      fraction += (*rest++ - '0') * unit;
  }
  rest = ::strptime(rest, "%z", &parts);
  if (rest == nullptr || *rest != '\0') return std::nullopt;
  const long offset = parts.tm_gmtoff;
  return Time((::timegm(&parts) - offset) * 1s) + fraction;
}

}  // namespace paddock::sys
