#include "egress/gateway/nested_tls.h"

#include "egress/gateway/tunnel.h"
#include "sys/socket.h"

namespace paddock::egress {
namespace {

// For the last bytes, once the plain socket has been closed.
constexpr Duration kBridgeDrainPatience = 1s;

class Bridge final : private http::Socket::Owner {
 public:
  Bridge(std::unique_ptr<http::Socket> near, std::unique_ptr<http::Socket> far)
      : near_(std::move(near)), far_(std::move(far)) {
    near_->set_owner(*this);
    far_->set_owner(*this);
  }

  std::unique_ptr<Bridge> self;

 private:
  void on_turn() override {
    const bool sent = pump(*near_, *far_);
    const bool received = pump(*far_, *near_);
    // What the far end said before it broke off is still delivered.
    if ((sent && near_->input_ended()) || (received && far_->input_broken()) || near_->expired())
      return self.reset();
    if (near_->may_have_input())
      near_->deadline = std::min(near_->deadline, near_->now() + kBridgeDrainPatience);
  }

  std::unique_ptr<http::Socket> near_;
  std::unique_ptr<http::Socket> far_;
};

}  // namespace

std::unique_ptr<http::Socket> plain_socket_over(sys::Reactor& reactor, std::unique_ptr<http::Socket> secure) {
  auto [ours, theirs] = sys::make_socket_pair();
  sys::set_nonblocking(ours.get());
  sys::set_nonblocking(theirs.get());
  auto plain = std::make_unique<http::Socket>(reactor, std::move(theirs));
  auto bridge =
      std::make_unique<Bridge>(std::make_unique<http::Socket>(reactor, std::move(ours)), std::move(secure));
  bridge->self = std::move(bridge);
  return plain;
}

}  // namespace paddock::egress
