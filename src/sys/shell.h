#pragma once

#include <string>

#include <boost/algorithm/string/replace.hpp>

#include "sys/text.h"

namespace paddock::sys {

// As one word of a shell's command.
inline std::string shell_word(const std::string& text) {
  if (!text.empty() && is_word(text, "@:/._-")) return text;
  return "'" + boost::replace_all_copy(text, "'", "'\\''") + "'";
}

}  // namespace paddock::sys
