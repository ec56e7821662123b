#pragma once

#include "control/commands.h"
#include "control/keys.h"

namespace paddock::control {

// What every API translates to.
struct Services {
  Services(Loop& loop, store::Store& records, model::Node& machine, model::Size largest)
      : store(records),
        node(machine),
        keys(records),
        sandboxes(loop, records, machine, largest),
        commands(records, sandboxes, machine) {}

  Task<> start();
  Task<> stop() { return sandboxes.stop(); }

  store::Store& store;
  model::Node& node;
  Keys keys;
  Sandboxes sandboxes;
  Commands commands;
  // Signs what the installation hands out and takes back, such as page cursors.
  std::string signing_secret;
};

}  // namespace paddock::control
