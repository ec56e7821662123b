#include "sys/log.h"

#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

namespace paddock::log {
namespace {

constexpr const char* kLoggerName = "paddock";

}  // namespace

void to_stderr() {
  // A reader that stalls costs log lines, and never blocks the loop.
  spdlog::init_thread_pool(2048, 1);
  const auto logger = spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>(kLoggerName);
  logger->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
}

void flush() { spdlog::shutdown(); }

void write(Level level, std::string_view message) {
  const auto logger = spdlog::get(kLoggerName);
  if (!logger) return;
  constexpr std::array kLevels{spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  logger->log(kLevels.at(static_cast<std::size_t>(level)), spdlog::string_view_t(message));
}

}  // namespace paddock::log
