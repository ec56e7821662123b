#include "control/build/work.h"

#include "store/templates.h"
#include "sys/crypto.h"
#include "sys/files.h"

namespace paddock::control {

std::string cache_key(std::string_view kind, std::string_view inputs) {
  return fmt::format("{}:{}", kind, sys::sha256_hex(inputs));
}

BuildWork::BuildWork(Commons& shared, model::Build first, model::BuildRequest asked)
    : commons(shared),
      record(std::move(first)),
      request(std::move(asked)),
      // Nothing needs to be seen or added, so programs need no authority of ours.
      network(request.network.value_or(model::NetworkPolicy{
          .rules = {{model::Action::allow, model::kPublicProfile}}, .passthrough = {"*"}})),
      size(model::resolve_size(request.resources, commons.settings.largest)),
      is_forced(request.force),
      bench(commons.node.workshop().open_workbench(record.tenant, record.id)),
      report([this](std::string_view progress) {
        // Counts follow in brackets, and are not worth a line each.
        const auto without_counts = [](std::string_view text) { return text.substr(0, text.find(" (")); };
        if (without_counts(progress) != without_counts(record.progress))
          log.say(model::LogLevel::info, without_counts(progress));
        if (std::exchange(record.progress, progress) != progress) log.changed.notify();
      }) {}

void BuildWork::begin_step(std::string step, std::string what) {
  log.begin_step(step);
  record.step = std::move(step);
  record.progress.clear();
  step_title = std::move(what);
  log.say(model::LogLevel::info, step_title);
}

std::uint64_t largest_image_of(const Commons& commons, const std::string& tenant) {
  const std::int64_t most = commons.settings.largest_image_mib;
  return std::min(most, commons.tenants.limits_of(tenant).storage_mib.value_or(most)) * kMiB;
}

std::uint64_t BuildWork::image_limit() const { return largest_image_of(commons, record.tenant); }

void BuildWork::count_as_stored(const model::Stage& stage) {
  for (const auto& [part, bytes] : stage.parts) counted_parts_.insert(part);
}

Task<std::optional<model::Stage>> BuildWork::find_cached(std::string key) {
  if (is_forced) co_return std::nullopt;
  std::optional<model::Stage> stage = co_await store::find_stage(commons.store, record.tenant, key);
  if (!stage) co_return std::nullopt;
  if (!stage->image.empty()) {
    const bool is_whole = co_await bench->keep(*stage);
    if (!is_whole) co_return std::nullopt;
  }
  count_as_stored(*stage);
  cache_entries[key] = *stage;  // That counts as a use.
  co_return stage;
}

Task<> BuildWork::add_to_cache(std::string key, model::Stage stage) {
  Consumption more;
  for (const auto& [part, bytes] : stage.parts) {
    if (counted_parts_.insert(part).second) more.template_bytes += bytes;
  }
  holds.push_back(co_await commons.tenants.quotas().claim(record.tenant, more));
  cache_entries[key] = std::move(stage);
}

}  // namespace paddock::control
