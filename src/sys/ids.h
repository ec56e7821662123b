#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace paddock::sys {

std::string random_bytes(std::size_t count);
std::string random_hex(std::size_t bytes);
std::string to_hex(std::string_view bytes);
// Empty unless `text` is pairs of lower-case digits.
std::optional<std::string> from_hex(std::string_view text);

// 16 bytes in the hyphenated form.
std::string format_uuid(std::string_view bytes);

// `prefix` and a version 7 UUID, so ids sort by the millisecond of their making.
std::string make_id(std::string_view prefix);
bool is_id(std::string_view text, std::string_view prefix);

}  // namespace paddock::sys
