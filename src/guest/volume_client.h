#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "guest/poller.h"
#include "link/channel.h"
#include "link/volume_protocol.h"

namespace paddock::guest {

namespace files = link::files;

// One mount's requests to its volume's server. While no call carries them they wait, and the next call
// repeats those that have had no reply.
class VolumeClient {
 public:
  using Done = std::function<void(const files::Reply&)>;

  explicit VolumeClient(Poller& poller);
  VolumeClient(const VolumeClient&) = delete;
  VolumeClient& operator=(const VolumeClient&) = delete;
  ~VolumeClient() { detach(); }

  void attach(const std::shared_ptr<link::Channel>& channel, std::uint64_t first_token);
  void ask(const files::Request& request, Done done);
  void fail_all(int error);

  // The server keeps a file for as long as it has been opened more often than closed.
  void note_open(files::NodeId node) { ++open_[node]; }
  void note_close(files::NodeId node);

 private:
  struct Pending {
    files::RequestHead head;
    std::string rest;
    Done done;
  };

  void send_more();
  void receive();
  void take_replies();
  void detach();
  void await_server();

  Poller& poller_;
  std::shared_ptr<link::Channel> channel_;
  link::ByteQueue input_;
  std::deque<Pending> pending_;
  std::size_t sent_ = 0;  // Of those, in this call.
  std::uint64_t next_token_ = 0;
  std::size_t next_slot_ = 0;
  std::map<files::NodeId, std::size_t> open_;
  std::optional<Timer> patience_;  // From the loss of a call until the next reply.
  bool is_overdue_ = false;
};

}  // namespace paddock::guest
