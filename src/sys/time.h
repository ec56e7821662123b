#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace paddock {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

// Wall-clock time, for records.
using Time = std::chrono::sys_time<std::chrono::microseconds>;

// Monotonic time, for waits.
using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using Deadline = Clock::time_point;

// For a task whose whole job is to wait, and which its owner cancels.
constexpr Deadline kUntilCancelled = Deadline::max();

inline Deadline after(Duration duration) { return Clock::now() + duration; }

namespace sys {

inline Time now() { return std::chrono::floor<Time::duration>(std::chrono::system_clock::now()); }
std::string to_rfc3339(Time time);
std::optional<Time> parse_rfc3339(const std::string& text);

}  // namespace sys
}  // namespace paddock
