#pragma once

#include "control/services.h"

// What a session's client is told, the same over SSE and over WebSocket.
namespace paddock::api::native {

struct Frame {
  std::string type;  // Empty for a remark that only SSE carries, as a comment.
  std::string text;
  std::optional<std::uint64_t> id;
};
using Frames = std::vector<Frame>;

Frame make_frame(std::string type, const json::object& fields,
                 std::optional<std::uint64_t> id = std::nullopt);
Frame attached_frame(control::Services& services, const model::Session& session);
Frame closed_frame(const char* reason);

class FrameSource {
 public:
  virtual ~FrameSource() = default;

  // Empty if nothing happened for a while. An error becomes frames too.
  Task<Frames> next();
  bool has_ended() const { return has_ended_; }
  // Null until a process has started, and for a watch.
  virtual model::Guest* process_host() const { return nullptr; }

 protected:
  virtual Task<Frames> produce(Deadline deadline) = 0;

  bool has_ended_ = false;
};

// Attaches to a session's process, or begins its watch. `after_id` is the last event that the client has had.
Task<std::shared_ptr<FrameSource>> open_frames(control::Services& services, const model::Session& session,
                                               std::uint64_t after_id);

}  // namespace paddock::api::native
