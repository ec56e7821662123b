#pragma once

#include <map>
#include <memory>
#include <vector>

#include "link/channel.h"
#include "link/wire.h"

struct nghttp2_session;

namespace paddock::link {

// One end of the link: HTTP/2 over a `Wire`. The host opens channels and the guest answers. It does no
// I/O: the owner passes bytes to `feed`, and writes `output` after anything that may have made some.
class Endpoint {
 public:
  using CallHandler = std::function<void(std::shared_ptr<Channel>)>;

  // The host's end.
  Endpoint();
  // The guest's end.
  explicit Endpoint(CallHandler on_call);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  void attach() { wire_.attach(); }
  bool is_open() const { return wire_.is_open(); }
  std::shared_ptr<Channel> open(std::string_view method);
  std::size_t open_channels() const { return channels_.size(); }

  // Both throw when the peer has broken the protocol, which ends the link.
  void feed(std::string_view bytes);
  std::string_view output();
  void wrote(std::size_t count) { wire_.wrote(count); }

  void close_channels();

 private:
  friend class Channel;
  struct Callbacks;

  Endpoint(Side side, CallHandler on_call);
  void begin_session();
  void receive_http2(std::string_view bytes);
  Channel* find(std::int32_t stream_id) const;
  void add(std::int32_t stream_id, std::shared_ptr<Channel> channel);
  void remove(std::int32_t stream_id);
  void mark_changed(std::int32_t stream_id);
  void announce_changes();

  void resume_sending(const Channel& channel);
  void reset(const Channel& channel);
  void consume(const Channel& channel, std::size_t count);

  Side side_;
  CallHandler on_call_;
  Wire wire_;
  std::unique_ptr<nghttp2_session, void (*)(nghttp2_session*)> session_;
  std::map<std::int32_t, std::shared_ptr<Channel>> channels_;
  // Handlers run after nghttp2 has returned, so that they may call anything.
  std::vector<std::shared_ptr<Channel>> calls_;
  std::vector<std::shared_ptr<Channel>> changed_;
  bool peer_gave_up_ = false;
};

}  // namespace paddock::link
