#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "jail/jail.h"
#include "model/network.h"
#include "sys/stream.h"

// Between the server and a gateway: lines of JSON on a socket pair, each with one field set. Both ends are
// always the same build.
namespace paddock::egress {

// `paddock` must pass this first argument to `gateway_main`.
constexpr std::string_view kGatewayCommand = "__gateway";

// What a gateway starts with. The middle two are memory files: `Settings` as JSON, and the roots to trust.
enum : std::uint8_t { kControlFd = jail::kFirstFd, kSettingsFd, kTrustFd, kProgramFd };

// A sandbox's side of its tap. Whoever holds these is that sandbox's network, and nobody else's.
struct TapSockets {
  std::vector<int> numbers() const { return {tcp.get(), dns.get(), other_udp.get(), names.get()}; }

  sys::Fd tcp;        // Accepts a connection to any address and port.
  sys::Fd dns;        // Port 53 of any address.
  sys::Fd other_udp;  // A copy of every datagram, for the log. The kernel refuses them.
  sys::Fd names;      // A file for its stand-in addresses.
};

struct PolicyChange {
  std::string sandbox_id;
  model::NetworkPolicy policy;
};
BOOST_DESCRIBE_STRUCT(PolicyChange, (), (sandbox_id, policy))

struct SecretChange {
  std::string id;
  std::optional<model::SecretValue> secret;
};
BOOST_DESCRIBE_STRUCT(SecretChange, (), (id, secret))

struct Signing {
  std::string host;
  std::string pem;  // The public key on the way there, and the certificate on the way back.
};
BOOST_DESCRIBE_STRUCT(Signing, (), (host, pem))

struct ToGateway {
  std::optional<PolicyChange> attach;  // Comes with the descriptors of `TapSockets`.
  std::optional<PolicyChange> update;
  std::optional<std::string> detach;
  std::optional<SecretChange> secret;
  std::optional<Signing> certificate;
  // Answered when all before it is in force, and the log is sent.
  std::optional<std::uint64_t> sync;
};
BOOST_DESCRIBE_STRUCT(ToGateway, (), (attach, update, detach, secret, certificate, sync))

struct FromGateway {
  std::vector<model::EgressEntry> log;
  std::optional<Signing> sign;
  std::optional<std::uint64_t> synced;
};
BOOST_DESCRIBE_STRUCT(FromGateway, (), (log, sign, synced))

class ControlChannel {
 public:
  ControlChannel(Loop& loop, sys::Fd socket, bool takes_descriptors)
      : socket_(loop, std::move(socket)), takes_descriptors_(takes_descriptors) {}

  template <class Message>
  void send(const Message& message, std::shared_ptr<const TapSockets> sockets = nullptr) {
    enqueue(sys::encode(message), std::move(sockets));
  }
  std::size_t backlog() const { return backlog_; }
  // Runs until it is cancelled, or throws because the peer has gone or does not read.
  Task<> deliver();

  // Throws when the peer has gone.
  Task<std::string> receive();
  TapSockets take_sockets();

 private:
  struct Outgoing {
    std::string line;
    std::shared_ptr<const TapSockets> sockets;
  };

  void enqueue(std::string line, std::shared_ptr<const TapSockets> sockets);

  sys::Stream socket_;
  bool takes_descriptors_;
  std::deque<Outgoing> queue_;
  std::size_t backlog_ = 0;
  sys::Event queued_;
  std::string input_;
  std::deque<sys::Fd> descriptors_;
};

// The first four, in the order of `numbers`.
TapSockets take_tap_sockets(std::deque<sys::Fd>& descriptors);

}  // namespace paddock::egress
