#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace paddock::http {

constexpr std::string_view kEventStreamType = "text/event-stream";

// Neither `name` nor `data` may hold a line break.
std::string sse_event(std::string_view name, std::string_view data,
                      std::optional<std::uint64_t> id = std::nullopt);
std::string sse_comment(std::string_view text);

// Reads what the functions above write.
class SseParser {
 public:
  struct Event {
    std::string name;
    std::string data;
    std::string id;
    std::string comment;
  };

  // The events that `bytes` completes. Throws on an endless one.
  std::vector<Event> feed(std::string_view bytes);

 private:
  std::string line_;
  Event event_;
};

}  // namespace paddock::http
