#include "sys/error.h"

#include <system_error>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <fmt/format.h>

namespace paddock {

Error Error::system(int cause, std::string_view action) {
  const bool exhausted = cause == ENOSPC || cause == EDQUOT || cause == ENOMEM || cause == EMFILE;
  Error error(exhausted ? ErrorKind::no_capacity : ErrorKind::internal, "cannot {}: {}", action,
              std::generic_category().message(cause));
  error.cause_ = cause;
  return error;
}

std::string_view Error::detail(std::string_view key) const noexcept {
  for (const auto& [name, value] : details_) {
    if (name == key) return value;
  }
  return {};
}

bool sys::is_utf8(std::string_view text) {
  boost::system::error_code malformed;
  boost::json::parse(boost::json::serialize(text), malformed);
  return !malformed;
}

std::string sys::quote(std::string_view text, std::size_t limit) {
  const char* more = text.size() > limit ? "..." : "";
  while (limit > 0 && limit < text.size() && (text[limit] & 0xc0) == 0x80)
    --limit;  // Not inside a character.
  text = text.substr(0, limit);

  // fmt 9 lets some malformed UTF-8 through.
  if (is_utf8(text)) return fmt::format("{:?}{}", text, more);
  std::string escaped;
  for (const unsigned char byte : text) {
    const bool plain = byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
    escaped += plain ? std::string(1, static_cast<char>(byte)) : fmt::format("\\x{:02x}", byte);
  }
  return fmt::format("\"{}\"{}", escaped, more);
}

std::string sys::as_utf8(std::string_view bytes) {
  if (sys::is_utf8(bytes)) return std::string(bytes);
  std::string text;
  while (!bytes.empty()) {
    std::size_t size = 1;
    while (size <= 4 && !sys::is_utf8(bytes.substr(0, size))) ++size;
    text += size <= 4 ? bytes.substr(0, size) : "\xef\xbf\xbd";
    bytes.remove_prefix(size <= 4 ? size : 1);
  }
  return text;
}

}  // namespace paddock
