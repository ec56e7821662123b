#include "model/template.h"

namespace paddock::model {

std::optional<std::string> built_in_named(std::string_view name) {
  if (name == "seed") return kBaseTemplate;
  if (name == "code-runtime") return kInterpreterTemplate;
  return std::ranges::count(kBuiltInTemplates, name) > 0 ? std::optional(std::string(name)) : std::nullopt;
}

bool is_built_in(const App& app) { return app.start.starts_with("/usr/lib/paddock/"); }

std::uint64_t Stage::size_bytes() const {
  std::uint64_t total = 0;
  for (const auto& [part, bytes] : parts) total += bytes;
  return total;
}

Resources TemplateSource::complete(Resources asked) const {
  for (const auto part : {&Resources::vcpu, &Resources::memory_mib, &Resources::disk_mib}) {
    if (release && !(asked.*part)) asked.*part = release->resources.*part;
  }
  return asked;
}

Needs needs_of(const std::string& tenant, const Stage& stage) {
  return {.tenant = tenant,
          .manifest = stage.steps ? std::optional(stage.steps->manifest) : std::nullopt,
          .pins = {stage.image}};
}

Needs needs_of(const Release& release) {
  Needs needs = needs_of(release.tenant, release.stage);
  needs.spare_pin = release.image;
  return needs;
}

}  // namespace paddock::model
