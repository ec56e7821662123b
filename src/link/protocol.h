#pragma once

#include <string>
#include <string_view>

#include "link/channel.h"
#include "model/defaults.h"
#include "sys/json.h"

// What the host asks of the agent. Each call begins with a `request` message in JSON.
namespace paddock::link {

namespace method {
constexpr std::string_view kIdentify = "identify";      // Identity -> Nothing
constexpr std::string_view kAttach = "process/attach";  // model::AttachRequest -> process events
constexpr std::string_view kList = "process/list";      // model::ProcessQuery -> model::ProcessPage
constexpr std::string_view kGet = "process/get";        // ProcessName -> model::ProcessInfo
constexpr std::string_view kSignal = "process/signal";  // model::SignalRequest -> Nothing
constexpr std::string_view kInput = "process/input";    // model::InputRequest, `input` -> Nothing
constexpr std::string_view kResize = "process/resize";  // model::ResizeRequest -> Nothing
constexpr std::string_view kFiles = "files/work";   // model::FileRequest, bytes -> model::FileResult, bytes
constexpr std::string_view kWatch = "files/watch";  // model::WatchRequest -> lists of model::FileEvent
constexpr std::string_view kKeptWatch = "files/kept-watch";  // model::KeptWatchRequest -> model::KeptEvents
constexpr std::string_view kChanges = "files/changes";       // model::ChangeRequest -> model::ChangeReport
constexpr std::string_view kConnect = "port/connect";        // PortRequest, bytes -> Nothing, bytes
constexpr std::string_view kStats = "stats";                 // Nothing -> model::GuestStats
constexpr std::string_view kQuiesce = "quiesce";             // Nothing -> Nothing
constexpr std::string_view kPing = "ping";                   // Nothing -> Nothing
constexpr std::string_view kActivity = "activity";           // Nothing -> CommandActivity
constexpr std::string_view kSettle = "settle";               // Nothing -> Nothing
}  // namespace method

// Everything that makes a restored guest itself. The names apply only if `sandbox_id` differs from the one
// that the guest has.
struct Identity {
  std::string sandbox_id;
  std::string hostname;
  std::optional<model::Defaults> defaults;  // Unset: those that the snapshot has.
  model::Environment env;
  std::optional<std::string> authority;    // The egress gateway's certificate, in PEM, to be trusted.
  bool has_network = false;                // Whether commands get the variables that point at it.
  bool connections_are_lost = false;       // The guest has a new network, on which none of them goes on.
  std::optional<std::uint32_t> cpu_limit;  // These two keep commands below the size that the guest booted at.
  std::uint32_t withheld_mib = 0;
  Time now;
  std::string entropy;
};
BOOST_DESCRIBE_STRUCT(Identity, (),
                      (sandbox_id, hostname, defaults, env, authority, has_network, connections_are_lost,
                       cpu_limit, withheld_mib, now, entropy))

struct CommandActivity {
  std::optional<std::int64_t>
      idle_ms;  // Since a command last ran: zero while one does, and unset if none has.
};
BOOST_DESCRIBE_STRUCT(CommandActivity, (), (idle_ms))

struct ProcessName {
  std::string process_id;
};
BOOST_DESCRIBE_STRUCT(ProcessName, (), (process_id))

struct PortRequest {
  std::uint16_t port = 0;
  bool skips_loopback = false;
};
BOOST_DESCRIBE_STRUCT(PortRequest, (), (port, skips_loopback))

struct Nothing {};
BOOST_DESCRIBE_STRUCT(Nothing, (), ())

template <class Reply>
void send_reply(Channel& channel, const Reply& reply) {
  channel.send(MessageType::reply, sys::encode(reply));
  channel.finish();
}

void send_error(Channel& channel, const Error& error);
// Keeps only what a guest has any business saying.
Error decode_error(std::string_view payload);

void send_output(Channel& channel, const model::OutputChunk& chunk);
// Throws a protocol error if the message is not a process event.
model::ProcessEvent decode_event(Message message);

}  // namespace paddock::link
