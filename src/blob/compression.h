#pragma once

#include <optional>
#include <string>

namespace paddock::blob {

// One zstd frame.
std::string compress(std::string_view data);
// Empty unless `frame` is one, of at most `limit` bytes.
std::optional<std::string> decompress(std::string_view frame, std::size_t limit);

}  // namespace paddock::blob
