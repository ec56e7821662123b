#include <random>

#include "link/endpoint.h"
#include "link/protocol.h"
#include "support.h"

namespace paddock::test {
namespace {

using link::Channel;
using link::Endpoint;
using link::MessageType;
using link::Side;
using link::Wire;

// Full of the bytes that mean something to the framing.
std::string awkward_bytes(std::size_t size, std::size_t seed) {
  constexpr std::string_view kAlphabet("\0\0\xa1\xa2\xa3\xaf\xff\x01", 8);
  std::minstd_rand random(seed + 1);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = kAlphabet[random() % kAlphabet.size()];
  return bytes;
}

// One direction of a transport.
struct Cable {
  template <class End>
  bool take_from(End& sender, std::size_t most = SIZE_MAX) {
    const std::string_view bytes = sender.output().substr(0, most);
    in_flight.append(bytes);
    sender.wrote(bytes.size());
    return !bytes.empty();
  }

  template <class End>
  void deliver_to(End& receiver, std::size_t most = SIZE_MAX) {
    const std::string bytes = in_flight.substr(0, most);
    in_flight.erase(0, bytes.size());
    receiver.feed(bytes);
  }

  std::string in_flight;
};

template <class End>
void settle(End& host, End& guest, Cable& down, Cable& up) {
  for (bool busy = true; busy;) {
    busy = !down.in_flight.empty() || !up.in_flight.empty();
    down.deliver_to(guest);
    up.deliver_to(host);
    busy = down.take_from(host) || busy;
    busy = up.take_from(guest) || busy;
  }
}

struct WireEnd {
  explicit WireEnd(Side side)
      : wire(side, {.on_data = [this](std::string_view data) { received.append(data); },
                    .on_new_epoch =
                        [this] {
                          ++epochs;
                          received.clear();
                        }}) {}

  void send(const std::string& data) {
    wire.send(data);
    sent += data;
  }

  Wire wire;
  std::string sent;
  std::string received;
  int epochs = 0;
};

TEST(Wire, EachByteArrivesOnceAndInOrderWhereverTheTransportIsCut) {
  expect_always([] {
    WireEnd host(Side::host);
    WireEnd guest(Side::guest);
    Cable down;
    Cable up;
    host.wire.attach();
    for (std::size_t step = pick(0, 80); step > 0; --step) {
      const std::size_t size = pick(0, 1) == 0 ? pick(1, 20) : pick(1, 40'000);
      switch (pick(0, 6)) {
        case 0:
          host.send(awkward_bytes(size, step));
          break;
        case 1:
          if (guest.epochs > 0) guest.send(awkward_bytes(size, step));
          break;
        case 2:
          down.take_from(host.wire, size);
          break;
        case 3:
          up.take_from(guest.wire, size);
          break;
        case 4:
          down.deliver_to(guest.wire, size);
          break;
        case 5:
          up.deliver_to(host.wire, size);
          break;
        default:  // The host's last bytes are lost, and any part of the guest's turns up on the next
                  // transport.
          down.in_flight.resize(pick(0, down.in_flight.size()));
          up.in_flight = up.in_flight.substr(pick(0, up.in_flight.size()), size);
          host.wire.attach();
      }
    }
    settle(host.wire, guest.wire, down, up);
    RC_ASSERT(guest.epochs == 1);
    RC_ASSERT_FALSE(static_cast<bool>(guest.received != host.sent));
    RC_ASSERT_FALSE(static_cast<bool>(host.received != guest.sent));
  });
}

TEST(Wire, ANewHostStartsAfreshAfterACutAtAnyByte) {
  expect_always([] {
    WireEnd first(Side::host);
    WireEnd guest(Side::guest);
    Cable down;
    Cable up;
    first.wire.attach();
    settle(first.wire, guest.wire, down, up);
    first.send(awkward_bytes(100, 1));
    guest.send(awkward_bytes(100, 2));
    down.take_from(first.wire, pick(0, 114));
    up.take_from(guest.wire, pick(0, 114));

    WireEnd second(Side::host);
    second.wire.attach();
    second.send("new");
    settle(second.wire, guest.wire, down, up);
    RC_ASSERT(guest.epochs == 2);
    RC_ASSERT(guest.received == "new");
    RC_ASSERT(second.received.empty());
  });
}

TEST(Wire, TheHostGivesUpOnAGuestThatNeverAnswersItsGreeting) {
  WireEnd host(Side::host);
  host.wire.attach();
  const std::string noise(kMiB, 'x');
  for (std::size_t fed = 0; fed < Wire::kMaxStale; fed += noise.size()) host.wire.feed(noise);
  EXPECT_TRUE(contains(error_of([&] { host.wire.feed(noise); }), "greeting"));
}

struct Endpoints {
  Endpoints() { host.attach(); }
  void pump() { settle(host, guest, down, up); }

  std::vector<std::shared_ptr<Channel>> calls;
  Endpoint host;
  Endpoint guest{[this](std::shared_ptr<Channel> call) { calls.push_back(std::move(call)); }};
  Cable down;
  Cable up;
};

TEST(Endpoint, AMessageLargerThanTheWindowArrivesWholeAcrossCuts) {
  Endpoints link;
  const auto call = link.host.open("large");
  const std::string payload = awkward_bytes(Channel::kMaxMessage, 3);
  call->send(MessageType::request, payload);
  std::optional<link::Message> message;
  for (int round = 0; round < 100 && !message; ++round) {
    link.down.take_from(link.host, 1000);
    link.host.attach();
    link.pump();
    message = link.calls.at(0)->receive();
  }
  EXPECT_EQ(link.calls.at(0)->method(), "large");
  EXPECT_TRUE(message && message->payload == payload);
}

TEST(Endpoint, AChannelThatNobodyReadsStopsItsSenderAndNoOther) {
  Endpoints link;
  const auto unread = link.host.open("unread");
  const auto other = link.host.open("other");
  link.pump();
  for (int i = 0; i < 100; ++i) link.calls.at(0)->send(MessageType::out, std::string(100'000, 'x'));
  link.calls.at(1)->send(MessageType::reply, "through");
  link.pump();
  EXPECT_GT(link.calls[0]->unsent(), 9'000'000U);
  EXPECT_EQ(other->receive().value_or(link::Message()).payload, "through");

  unread->cancel();
  link.pump();
  EXPECT_TRUE(link.calls[0]->closed());
  EXPECT_FALSE(link.calls[1]->closed());
}

TEST(Endpoint, AnOversizedMessageIsRefusedByItsHeader) {
  Endpoints link;
  const auto call = link.host.open("any");
  link.pump();
  link.calls.at(0)->send(MessageType::reply, std::string(Channel::kMaxMessage + 1, 'x'));
  link.pump();
  EXPECT_TRUE(contains(error_of([&] { call->receive(); }), "4194305 bytes"));
}

TEST(Protocol, AGuestsErrorCannotPoseAsTheServersOrSteerATerminal) {
  const Error error =
      link::decode_error(R"({"kind":"unauthorized","message":"a\u001b[2J\nb","reason":"x y"})");
  EXPECT_EQ(error.kind(), ErrorKind::failed_precondition);
  EXPECT_STREQ(error.what(), R"("a\x1b[2J\nb")");
  EXPECT_TRUE(error.details().empty());
}

}  // namespace
}  // namespace paddock::test
