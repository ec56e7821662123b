#pragma once

#include <cstdint>
#include <string_view>

#include <fmt/core.h>

// A thin face on spdlog, which keeps its headers out of every other file. Pass untrusted text through
// `quote`.
namespace paddock::log {

enum class Level : std::uint8_t { info, warning, error };

// Until this is called, nothing is logged.
void to_stderr();
// Writes what is queued, and ends logging.
void flush();
void write(Level level, std::string_view message);

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::info, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::warning, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::error, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace paddock::log
