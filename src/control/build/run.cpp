#include "control/build/run.h"

#include "control/build/dockerfile.h"
#include "control/build/furnishing.h"
#include "control/build/images.h"
#include "control/build/steps.h"
#include "control/templates.h"
#include "sys/crypto.h"
#include "sys/ids.h"

namespace paddock::control {
namespace {

Task<model::Stage> stage_from_template(BuildWork& work, std::string reference) {
  const model::TemplateSource source = work.commons.templates.choose(work.record.tenant, reference);
  if (!source.release) co_return co_await work.bench->built_in(source.image, work.report);
  const bool is_whole = co_await work.bench->keep(source.release->stage);
  if (!is_whole)
    throw Error(ErrorKind::conflict, "the template {} has been deleted, or is damaged", reference);
  work.count_as_stored(source.release->stage);
  co_return source.release->stage;
}

Task<model::Stage> make_origin(BuildWork& work, BuildMachine& machine) {
  const model::RecipeOrigin& origin = work.request.recipe.origin;
  if (origin.from_oci_image) {
    work.begin_step(model::kOriginStep, "from the image " + sys::quote(origin.from_oci_image->reference));
    return stage_from_registry(work, *origin.from_oci_image);
  }
  if (origin.from_uploaded_image) {
    work.begin_step(model::kOriginStep, "from the uploaded image");
    return stage_from_blobs(work, *origin.from_uploaded_image, std::nullopt, nullptr);
  }
  if (origin.from_dockerfile) {
    work.begin_step(model::kOriginStep, "from " + sys::quote(origin.from_dockerfile->file));
    return stage_from_dockerfile(work, machine, *origin.from_dockerfile);
  }
  const std::string base = origin.from_template ? origin.from_template->base : model::kBaseTemplate;
  work.begin_step(model::kOriginStep, "from the template " + base);
  return stage_from_template(work, base);
}

Task<> make_stage(BuildWork& work, BuildMachine& machine, model::Stage& stage) {
  stage = co_await make_origin(work, machine);
  if (work.request.furnishing) co_await furnish(work, machine, stage);
  for (std::size_t number = 0; const model::Step& step : work.request.recipe.steps) {
    work.begin_step(std::to_string(++number), describe(step));
    co_await take_step(work, machine, step, stage);
  }
  if (work.request.furnishing) co_await add_start_command(work, machine, stage);
}

model::Release release_of(const BuildWork& work, model::Stage stage) {
  model::Release release{.id = sys::make_id("rel_"),
                         .tenant = work.record.tenant,
                         .name = work.record.name,
                         .image = std::string(model::kImagePinPrefix) + sys::random_hex(16),
                         .stage = std::move(stage),
                         .resources = work.request.resources,
                         .created_at = sys::now()};
  // They may start again at any time, when no secret is lent.
  if (!release.stage.apps.empty()) release.network = {work.network.rules, work.network.passthrough};
  release.digest = "sha256:" + sys::sha256_hex(sys::encode(release.stage) + sys::encode(release.resources) +
                                               sys::encode(release.network));
  return release;
}

}  // namespace

Task<std::optional<model::Release>> run_build(BuildWork& work) {
  if (model::built_in_named(work.record.name)) {
    work.begin_step(model::kOriginStep, "the built-in template " + work.record.name);
    model::Shape shape{{.image = work.record.name}, work.size};
    co_await work.bench->boot(std::move(shape), work.report);
    work.record.digest = work.commons.node.workshop().digest_of(work.record.name);
    co_return std::nullopt;
  }

  BuildMachine machine(work);
  model::Stage stage;
  co_await sys::finally(make_stage(work, machine, stage), machine.stop());
  work.begin_step(model::kLastStep, "making the release");
  const auto release = std::make_shared<const model::Release>(release_of(work, std::move(stage)));
  const bool is_known =
      work.commons.templates.find_release(release->tenant, release->name, release->digest) != nullptr;
  if (is_known || release->stage.apps.empty()) co_return *release;

  // If it is never published, it must not stay loaded.
  work.holds.emplace_back(nullptr, [&commons = work.commons, release](void*) {
    const auto published = commons.templates.find_release(release->tenant, release->name, release->digest);
    if (!published || published->id != release->id) commons.node.workshop().forget(release->image);
  });
  const Consumption share{.memory_mib = work.size.memory_mib};
  const Quotas::Claim memory = co_await work.commons.tenants.quotas().claim(release->tenant, share);
  ++work.record.vms_started;
  model::Shape shape{{release->image, release}, work.size};
  co_await work.bench->boot(std::move(shape), work.report);
  co_return *release;
}

}  // namespace paddock::control
