#include "control/services.h"

#include "sys/ids.h"

namespace paddock::control {

Task<> Services::start() {
  const std::string name = "signing_secret";
  store::Changes changes;
  changes.add_setting_if_absent(name, sys::random_hex(32));
  co_await store.commit(std::move(changes), store::Durability::process);
  const std::optional<std::string> secret = co_await store.find_setting(name);
  signing_secret = secret.value();
  co_await tenants.start();
  co_await volumes.start();
  co_await templates.start();
  co_await egress_log.start();
  co_await sandboxes.start();
  // Deletes last, as each waits for its sandbox's queue to drain.
  const std::vector<model::Operation> unfinished = co_await store.unfinished_operations();
  for (const model::Operation& operation : unfinished) {
    if (operation.order) co_await lifecycle.take_up(operation);
  }
  for (const model::Operation& operation : unfinished) {
    if (!operation.order) co_await sandboxes.take_up(operation);
  }
  templates.apply_pools();
  co_await builds.start();
  timers.start();
  metrics.start();
  housekeeping.start();
}

Task<> Services::stop() {
  co_await builds.stop();
  co_await timers.stop();
  co_await metrics.stop();
  co_await housekeeping.stop();
  co_await lifecycle.stop();
  co_await sandboxes.stop();
  co_await egress_log.stop();
  co_await loans.stop();
  co_await volumes.stop();
  co_await tenants.stop();
}

}  // namespace paddock::control
