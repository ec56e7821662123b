#include "egress/gateway/tunnel.h"

#include "sys/socket.h"

namespace paddock::egress {
namespace {

constexpr Duration kTunnelSilencePatience = 24h;

void set_reset_on_close(const http::Socket& socket, bool reset) {
  const linger choice{.l_onoff = reset ? 1 : 0, .l_linger = 0};
  ::setsockopt(socket.fd(), SOL_SOCKET, SO_LINGER, &choice, sizeof choice);
}

class Tunnel final : public Flow, private http::Socket::Owner {
 public:
  Tunnel(std::shared_ptr<Guest> guest, Passage passage, std::unique_ptr<http::Socket> inward, Dialed outward,
         std::shared_ptr<void> place)
      : guest_(std::move(guest)),
        passage_(std::move(passage)),
        inward_(std::move(inward)),
        outward_(std::move(outward)),
        place_(std::move(place)) {
    guest_->add(*this);
    for (http::Socket* socket : {inward_.get(), outward_.socket.get()}) {
      // If the gateway dies, neither end may take the stream for complete.
      set_reset_on_close(*socket, true);
      socket->set_owner(*this);
    }
  }

  void review() override {
    if (outward_.way == guest_->way && !object_to(*guest_, passage_)) return;
    guest_->audit.denied({.host = passage_.destination.host(), .port = passage_.destination.port},
                         changed_policy());
    self.reset();
  }

  std::unique_ptr<Tunnel> self;

 private:
  void on_turn() override {
    http::Socket& outward = *outward_.socket;
    const bool sent = pump(*inward_, outward);
    const bool received = pump(outward, *inward_);
    // What a peer said before it broke off is still delivered.
    const bool broke = (inward_->input_broken() && sent) || (outward.input_broken() && received);
    if (sent && received && !inward_->input_broken() && !outward.input_broken() && inward_->output_ended() &&
        outward.output_ended()) {
      set_reset_on_close(*inward_, false);
      set_reset_on_close(outward, false);
    }
    if ((sent && received) || broke || inward_->expired()) return self.reset();
    inward_->deadline = inward_->now() + kTunnelSilencePatience;
  }

  std::shared_ptr<Guest> guest_;
  Passage passage_;
  std::unique_ptr<http::Socket> inward_;
  Dialed outward_;
  std::shared_ptr<void> place_;
};

}  // namespace

bool pump(http::Socket& from, http::Socket& to) {
  to.flush();
  if (!to.congested()) {
    from.read([&to](std::string_view data) {
      to.write(data);
      return data.size();
    });
    if (from.input_ended() && !from.input_broken()) to.end_output();
    to.flush();
  }
  return to.output_ended() || to.output_broken() || (from.input_broken() && to.backlog() == 0);
}

Denial changed_policy() { return {model::Reason::policy_changed, "the policy has changed"}; }

std::optional<Denial> object_to(const Guest& guest, const Passage& passage) {
  const Ruling ruling = guest.rule_on(passage.destination);
  if (!ruling.allowed) return denial_of(ruling, passage.destination);
  if (!passage.claimed_name.empty() && !guest.may_claim(passage.claimed_name, passage.destination))
    return Denial{model::Reason::name_mismatch, "its TLS names " + passage.claimed_name};
  // A rule about some other name is no reason to cut what is open.
  const Treatment needed = passage.treatment.with(ruling.treatment);
  if (needed == passage.treatment || needed == Treatment{Treatment::Tls::screen, false}) return std::nullopt;
  return Denial{model::Reason::wrong_protocol,
                "a rule for its address needs its requests judged: name the host in a rule"};
}

void start_tunnel(std::shared_ptr<Guest> guest, Passage passage, std::unique_ptr<http::Socket> inward,
                  Dialed outward, std::shared_ptr<void> place) {
  auto tunnel = std::make_unique<Tunnel>(std::move(guest), std::move(passage), std::move(inward),
                                         std::move(outward), std::move(place));
  tunnel->self = std::move(tunnel);
}

}  // namespace paddock::egress
