#pragma once

#include <string>

#include "control/builds.h"
#include "control/egress_log.h"
#include "control/keys.h"
#include "control/metrics.h"
#include "control/ports.h"
#include "control/secrets.h"
#include "control/sessions.h"
#include "control/snapshots.h"
#include "control/timers.h"
#include "control/updates.h"

namespace paddock::control {

// What every API translates to.
struct Services {
  Services(Loop& loop, sys::Workers& workers, store::Store& records, model::Node& machine, Settings chosen)
      : settings(std::move(chosen)),
        store(records),
        node(machine),
        keys(records),
        vault(settings.secrets_key_file),
        token_issuer(workers, records, vault, settings.iam),
        loans(loop, workers, records, machine, vault, token_issuer, settings.secret_sources),
        secrets(records, vault, loans),
        roster(records),
        operations(records, machine),
        housekeeping(loop, settings, records, machine, operations),
        commons{loop,       settings,     records, machine, loans,     roster,
                operations, housekeeping, tenants, volumes, templates, builds},
        tenants(commons),
        volumes(commons),
        templates(commons),
        builds(commons),
        sandboxes(commons),
        updates(commons),
        lifecycle(commons),
        timers(commons, sandboxes, lifecycle),
        snapshots(commons),
        guests(commons, lifecycle),
        sessions(commons, keys, lifecycle, guests),
        tokens(roster, keys, signing_secret),
        ports(commons, keys, tokens, signing_secret),
        metrics(commons),
        egress_log(loop, records, machine, settings.expiry.logs) {}

  Task<> start();
  Task<> stop();

  const Settings settings;
  store::Store& store;
  model::Node& node;
  Keys keys;
  Vault vault;
  TokenIssuer token_issuer;
  SecretLoans loans;
  Secrets secrets;
  Roster roster;
  Operations operations;
  Housekeeping housekeeping;
  Commons commons;
  Tenants tenants;
  Volumes volumes;
  Templates templates;
  Builds builds;
  Sandboxes sandboxes;
  Updates updates;
  Lifecycle lifecycle;
  Timers timers;
  Snapshots snapshots;
  Guests guests;
  Sessions sessions;
  SandboxTokens tokens;
  Ports ports;
  Metrics metrics;
  EgressLog egress_log;
  // Signs what the installation hands out and takes back, such as page cursors.
  std::string signing_secret;
};

}  // namespace paddock::control
