#pragma once

#include "bare.h"
#include "report.h"
#include "server.h"

// The rows of docs/performance.md, which also gives the method.
namespace paddock::bench {

struct Bench {
  node::Host& host;
  const node::BootSnapshot& snapshot;
  Server& server;
  Report& report;
};

Task<> measure_pooled_create(Bench& bench);    // S1
Task<> measure_unpooled_create(Bench& bench);  // S2
Task<> measure_command(Bench& bench);          // S3
Task<> measure_transfers(Bench& bench);        // S4
Task<> measure_saving(Bench& bench);           // S5
Task<> measure_fork(Bench& bench);             // S6
Task<> measure_idle_cost(Bench& bench);        // S7

Task<> measure_suspended(Bench& bench);  // S7s
// Starts sshd in the server's one sandbox. Returns the command line of an ssh that uses the master's
// connection.
Task<std::vector<std::string>> open_ssh(Bench& bench, const std::string& id,
                                        std::optional<sys::Process>& master);

// The host's.
double available_mib();

Task<> measure_egress(Bench& bench);  // S8

Task<> measure_import(Bench& bench);
Task<> measure_e2b(Bench& bench);

// For the server of S8, whose home is in `folder`.
std::string egress_settings(const fs::path& folder);

}  // namespace paddock::bench
