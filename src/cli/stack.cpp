#include "cli/stack.h"

#include "jail/cgroup.h"
#include "store/schema.h"
#include "store/sqlite.h"

namespace paddock::cli {

Task<> Platform::discover(Context& context, const Config& config, fs::path state_folder) {
  state = std::move(state_folder);
  settings = config.node;
  settings.machines_folder = state / "machines";
  settings.blobs_folder = state / "blobs";
  settings.pins_folder = state / "pins";
  settings.workshop_folder = state / "workshop";
  settings.volumes_folder = state / "volumes";
  try {
    settings.cgroup = jail::prepare_cgroup_parent(config.node.cgroup);
  } catch (const Error& error) {
    if (config.node.cgroup) throw;  // The operator has asked for it.
    why_no_cgroups = error.what();
  }
  image::Progress progress = [&context](std::string_view text) { context.show_progress(text); };
  choice = co_await node::choose_engine(context.loop, workers, config.engine, settings, std::move(progress));
  context.end_progress();
}

Stack::Stack(Loop& loop, const Config& config, Platform& platform)
    : platform_(platform),
      database_(store::open_sqlite(platform.state / "paddock.db")),
      store_(*database_),
      node_(loop, *platform.choice.engine, platform.workers, platform.settings),
      services_(loop, platform.workers, store_, node_, config.control),
      api_(services_),
      mcp_(loop, services_, api_),
      e2b_(services_, mcp_),
      ingress_(services_, e2b_),
      proxy_(services_, ingress_),
      http_(loop, proxy_) {}

Task<> Stack::start(std::string api_key) {
  co_await store::migrate(*database_);
  co_await services_.keys.set_operator_key(api_key);
  co_await services_.start();
  has_started_ = true;
}

Task<> Stack::stop_services() {
  co_await http_.stop();
  co_await mcp_.stop();
  co_await services_.stop();
}

Task<> Stack::stop() {
  co_await stop_services();
  co_await node_.stop();
}

Task<> Stack::collect_garbage() {
  const model::Node::NeedsReader read_needs = [this] { return store_.all_needs(); };
  try {
    co_await node_.survey(read_needs, model::Removal::garbage);
  } catch (const Error& error) {
    tell(fmt::format("cannot collect garbage: {}", error.what()));
  }
}

Task<> Stack::stop_and_tidy() {
  co_await stop_services();
  if (has_started_) co_await collect_garbage();
  co_await node_.stop();
  std::error_code ignored;
  fs::remove_all(platform_.settings.workshop_folder, ignored);  // No upload outlives its server.
}

}  // namespace paddock::cli
