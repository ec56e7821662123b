#include "sys/error.h"

#include <system_error>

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

std::string sys::quote(std::string_view text, std::size_t limit) {
  return fmt::format("{:?}{}", text.substr(0, limit), text.size() > limit ? "..." : "");
}

}  // namespace paddock
