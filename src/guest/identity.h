#pragma once

#include "link/protocol.h"

namespace paddock::guest {

// At boot. Moves the files that name this machine into memory, where a claim changes them far sooner than on
// the disk, and also when that is full.
void prepare_name_files();

// Copies /etc/hosts to the disk, if there is room, for the next boot.
void keep_hosts_file();

// Sets the clock, and reseeds the kernel's random numbers.
void refresh_clock_and_entropy(const link::Identity& identity);

// Sets the host name, and draws a new machine id and boot id.
void assume_names(const link::Identity& identity);

// For a template's apps, which began before the sandbox did: what its commands inherit, in JSON.
void publish_environment(const model::Environment& env);

}  // namespace paddock::guest
