#include "http/sse.h"

#include "sys/error.h"
#include "sys/files.h"

namespace paddock::http {
namespace {

constexpr std::size_t kMaxSseLine = 8 * kMiB;

}  // namespace

std::string sse_event(std::string_view name, std::string_view data, std::optional<std::uint64_t> id) {
  std::string event;
  event.reserve(name.size() + data.size() + 48);
  event.append("event: ").append(name).append("\ndata: ").append(data);
  if (id) event.append("\nid: ").append(std::to_string(*id));
  event.append("\n\n");
  return event;
}

std::string sse_comment(std::string_view text) { return fmt::format(": {}\n\n", text); }

std::vector<SseParser::Event> SseParser::feed(std::string_view bytes) {
  std::vector<Event> events;
  for (;;) {
    const std::size_t end = bytes.find('\n');
    line_.append(bytes.substr(0, end));
    if (line_.size() > kMaxSseLine) throw Error(ErrorKind::too_large, "an event of the stream is too large");
    if (end == std::string_view::npos) return events;
    bytes.remove_prefix(end + 1);

    const auto take = [this](std::string_view prefix, std::string& field) {
      if (line_.starts_with(prefix)) field.assign(line_, prefix.size());
    };
    take("event: ", event_.name);
    take("data: ", event_.data);
    take("id: ", event_.id);
    take(": ", event_.comment);
    if (line_.empty()) events.push_back(std::exchange(event_, {}));
    line_.clear();
  }
}

}  // namespace paddock::http
