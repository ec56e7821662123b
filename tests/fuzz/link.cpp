// A hostile guest against the host's end of the link, at each layer in turn.

#include <fuzzer/FuzzedDataProvider.h>

#include "link/endpoint.h"
#include "link/protocol.h"

namespace paddock::link {
namespace {

template <class Sender, class Receiver>
void carry(Sender& sender, Receiver& receiver) {
  for (std::string bytes(sender.output()); !bytes.empty(); bytes = sender.output()) {
    sender.wrote(bytes.size());
    receiver.feed(bytes);
  }
}

void read_all_messages(Channel& call) {
  while (auto message = call.receive()) {
    if (message->type == MessageType::error) {
      decode_error(message->payload);
    } else if (message->type == MessageType::reply) {
      sys::decode<model::ProcessPage>(message->payload);
    } else {
      decode_event(std::move(*message));
    }
  }
}

// Raw bytes, or bytes in sound frames, which reach HTTP/2.
void attack_framing(FuzzedDataProvider& input) {
  Endpoint host;
  Wire guest(Side::guest, {.on_data = [](std::string_view) {}, .on_new_epoch = [] {}});
  host.attach();
  const auto call = host.open("any");
  carry(host, guest);
  guest.send(
      std::string_view("\0\0\0\4\0\0\0\0\0"       // SETTINGS
                       "\0\0\1\1\4\0\0\0\1\x88",  // HEADERS with status 200
                       19));
  carry(guest, host);
  while (input.remaining_bytes() > 0) {
    if (input.ConsumeIntegralInRange(0, 7) == 0) host.attach();
    carry(host, guest);
    if (input.ConsumeIntegralInRange(0, 3) == 0) {
      host.feed(input.ConsumeRandomLengthString());
    } else {
      guest.send(input.ConsumeRandomLengthString());
    }
    carry(guest, host);
    read_all_messages(*call);
  }
}

void attack_messages(FuzzedDataProvider& input) {
  std::shared_ptr<Channel> answer;
  Endpoint host;
  Endpoint guest([&](std::shared_ptr<Channel> channel) { answer = std::move(channel); });
  host.attach();
  const auto call = host.open("any");
  while (!answer) {
    carry(host, guest);
    carry(guest, host);
  }
  while (input.remaining_bytes() > 0) {
    const auto type = static_cast<MessageType>(input.ConsumeIntegralInRange(0, 10));
    answer->send(type, input.ConsumeRandomLengthString());
    carry(guest, host);
    read_all_messages(*call);
  }
}

}  // namespace
}  // namespace paddock::link

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  try {
    (input.ConsumeBool() ? paddock::link::attack_framing : paddock::link::attack_messages)(input);
  } catch (const paddock::Error&) {
    return 0;  // The one way in which the host may react.
  }
  return 0;
}
