#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "sys/json.h"
#include "sys/stream.h"

namespace paddock::engine::qemu {

// A QMP connection. A VMM that the guest has taken over may be at the other end.
class Monitor {
 public:
  using EventHandler = std::function<void(std::string_view name, const json::value& data)>;

  Monitor(sys::Stream socket, EventHandler on_event);

  // Reads until QEMU hangs up or stops making sense. `execute` needs this running.
  Task<> run();

  // `arguments` is a JSON object. `fd`, if given, goes along for `getfd`.
  Task<json::value> execute(std::string_view command, std::string arguments = "{}", int fd = -1);

 private:
  void handle(const json::value& message);

  sys::Stream socket_;
  EventHandler on_event_;
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, std::optional<json::value>> replies_;
  sys::Event changed_;
  bool closed_ = false;
};

}  // namespace paddock::engine::qemu
