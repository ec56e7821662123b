#include "cli/stack.h"

#include <thread>

#include "engine/qemu/engine.h"
#include "store/schema.h"
#include "store/sqlite.h"

namespace paddock::cli {
namespace {

node::Settings with_machines_in(node::Settings settings, const fs::path& state) {
  settings.machines_folder = state / "machines";
  return settings;
}

}  // namespace

Stack::Stack(Loop& loop, const Config& config, const fs::path& state)
    : workers_(std::clamp(std::thread::hardware_concurrency(), 4U, 16U)),
      database_(store::open_sqlite(state / "paddock.db")),
      store_(*database_),
      engine_(std::make_unique<engine::qemu::QemuEngine>(loop, workers_)),
      node_(loop, *engine_, workers_, with_machines_in(config.node, state)),
      services_(loop, store_, node_, config.largest),
      api_(services_),
      http_(loop, api_) {}

Task<> Stack::start(std::string api_key) {
  co_await store::migrate(*database_);
  co_await services_.keys.set_operator_key(api_key);
  co_await services_.start();
}

Task<> Stack::stop() {
  co_await http_.stop();
  co_await services_.stop();
  co_await node_.stop();
}

}  // namespace paddock::cli
