#pragma once

#include "cli/client.h"
#include "cli/options.h"

// What commands have in common, with a terminal and without.
namespace paddock::cli {

// The server sends a keep-alive far more often.
constexpr Duration kSilencePatience = 90s;
// Enough for a server to restart.
constexpr Duration kReconnectPatience = 30s;
constexpr Duration kReconnectInterval = 200ms;

json::object command_body(const CommandOptions& options);
// Throws if it is too late to send the request that began then again.
void require_repeatable(Time began);

bool is_transient(const Error& error);
// The command is still there, and goes on when its sandbox does.
bool is_asleep(std::string_view state);
Task<> wait_for_wake(ApiClient& api, std::string sandbox_path, Deadline& last_heard);

// These say what needs saying, and return the exit code. The second is empty for other errors.
int report_exit(const json::value& event);
std::optional<int> report_failed_start(const Error& error);

}  // namespace paddock::cli
