#pragma once

#include <bit>
#include <cstring>
#include <string>
#include <string_view>

namespace paddock::link {

static_assert(std::endian::native == std::endian::little, "the link's numbers are little-endian");

template <class Number>
void append_number(std::string& out, Number value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// The caller has checked that `bytes` is long enough.
template <class Number>
Number number_at(std::string_view bytes, std::size_t offset) {
  Number value{};
  std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

}  // namespace paddock::link
