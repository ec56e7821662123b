#pragma once

#include "control/lifecycle.h"

namespace paddock::control {

// A client's stay in a sandbox. While it exists it counts against the limits on streams.
class Visit {
 public:
  // Work that is under way keeps a sandbox from being idle. A client that only waits does not.
  enum class Kind : std::uint8_t { working, waiting };

  Visit(std::shared_ptr<Presence> presence, Use use, Kind kind, std::shared_ptr<void> place);
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

  model::Guest& guest() const { return *guest_; }
  // Counts as activity.
  void touch() const;

 private:
  friend class Guests;

  std::shared_ptr<Presence> presence_;
  Use use_;
  Kind kind_;
  std::shared_ptr<void> place_;
  std::shared_ptr<model::Guest> guest_;
};

struct SandboxStats {
  model::Size size;
  model::GuestStats guest;
  std::int64_t denials = 0;
};

// The ways into sandboxes. Each wakes one whose policy allows that.
class Guests {
 public:
  Guests(Commons& commons, Lifecycle& lifecycle) : commons_(commons), lifecycle_(lifecycle) {}

  // For one short request.
  Task<std::shared_ptr<model::Guest>> reach(const std::string& tenant, const std::string& sandbox_id,
                                            Use use);
  Task<std::shared_ptr<Visit>> visit(const std::string& tenant, const std::string& sandbox_id, Use use,
                                     Visit::Kind kind);
  // Its traffic counts as activity.
  Task<std::shared_ptr<sys::Duplex>> connect(const std::string& tenant, const std::string& sandbox_id,
                                             std::uint16_t port, bool skips_loopback = false);

  // A process takes one write at a time. This has the others wait, in order.
  Task<sys::KeyedMutex::Guard> take_input_turn(const std::string& sandbox_id, const std::string& process_id,
                                               Deadline deadline) {
    return input_turns_.lock(sandbox_id + " " + process_id, deadline);
  }

  // These two wake nothing, and are no activity.
  Task<SandboxStats> stats(const std::string& tenant, const std::string& sandbox_id);
  Task<std::string> console(const std::string& tenant, const std::string& sandbox_id);

 private:
  std::shared_ptr<void> take_place(const std::string& tenant, const std::string& sandbox_id);

  Commons& commons_;
  Lifecycle& lifecycle_;
  std::map<std::string, std::size_t> places_;  // Taken, by sandbox, by tenant, and in all.
  sys::KeyedMutex input_turns_;
};

}  // namespace paddock::control
