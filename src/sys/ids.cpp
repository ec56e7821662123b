#include "sys/ids.h"

#include <sys/random.h>

#include <iterator>

#include <boost/algorithm/hex.hpp>

#include "sys/error.h"
#include "sys/text.h"
#include "sys/time.h"

namespace paddock::sys {

std::string random_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  for (std::size_t filled = 0; filled < count;) {
    filled += check(::getrandom(&bytes[filled], count - filled, 0), "get random bytes");
  }
  return bytes;
}

std::string random_hex(std::size_t bytes) { return to_hex(random_bytes(bytes)); }

std::string to_hex(std::string_view bytes) {
  std::string text;
  boost::algorithm::hex_lower(bytes, std::back_inserter(text));
  return text;
}

std::optional<std::string> from_hex(std::string_view text) {
  if (text.size() % 2 != 0 || !is_lower_hex(text)) return std::nullopt;
  return boost::algorithm::unhex(std::string(text));
}

std::string format_uuid(std::string_view bytes) {
  std::string text = to_hex(bytes);
  for (const std::size_t position : {8, 13, 18, 23}) text.insert(position, 1, '-');
  return text;
}

std::string make_id(std::string_view prefix) {
  std::string bytes = random_bytes(16);
  const std::uint64_t milliseconds = now().time_since_epoch() / 1ms;
  for (int i = 0; i < 6; ++i) bytes[i] = static_cast<char>(milliseconds >> (40 - 8 * i));
  bytes[6] = static_cast<char>((bytes[6] & 0x0f) | 0x70);
  bytes[8] = static_cast<char>((bytes[8] & 0x3f) | 0x80);
  return std::string(prefix) + format_uuid(bytes);
}

bool is_id(std::string_view text, std::string_view prefix) {
  constexpr std::string_view kShape = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
  return text.starts_with(prefix) &&
         std::ranges::equal(text.substr(prefix.size()), kShape, [](unsigned char c, char wanted) {
           return wanted == '-' ? c == '-' : std::isxdigit(c) != 0;
         });
}

}  // namespace paddock::sys
