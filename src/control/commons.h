#pragma once

#include "control/housekeeping.h"
#include "control/roster.h"
#include "control/settings.h"
#include "control/tenants.h"
#include "control/volumes.h"

namespace paddock::control {

class Builds;
class Templates;

// What the services that change sandboxes all work with.
struct Commons {
  Loop& loop;
  const Settings& settings;
  store::Store& store;
  model::Node& node;
  SecretLoans& loans;
  Roster& roster;
  Operations& operations;
  Housekeeping& housekeeping;
  Tenants& tenants;
  Volumes& volumes;
  Templates& templates;
  Builds& builds;
};

}  // namespace paddock::control
