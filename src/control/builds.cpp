#include "control/builds.h"

#include "control/build/furnishing.h"
#include "control/build/run.h"
#include "store/templates.h"
#include "sys/files.h"
#include "sys/ids.h"
#include "sys/log.h"

namespace paddock::control {
namespace {

using model::BuildState;

constexpr std::size_t kMaxUnfinishedBuilds = 1000;  // Of one tenant.
constexpr std::size_t kMaxBuildTags = 64;
constexpr auto kStageLife = std::chrono::days(7);
constexpr Duration kCancelPatience = 5min;
constexpr Duration kRecipePatience = 3h;

model::Problem interrupted() {
  return {ErrorKind::unavailable, "the server stopped during the build: submit it again", {}};
}

model::Problem problem_in_step(const BuildWork& work, const std::exception& error) {
  model::Problem problem = model::Problem::from(error);
  const std::string& step = work.record.step;
  const bool is_numbered = step != model::kOriginStep && step != model::kLastStep;
  const std::string output = work.log.recent_output();
  problem.message = fmt::format("{} failed: {}{}{}",
                                is_numbered ? fmt::format("step {} ({})", step, work.step_title)
                                            : fmt::format("the build ({})", work.step_title),
                                problem.message, output.empty() ? "" : ". Its output ends with:", output);
  problem.details["step"] = step;
  return problem;
}

Task<> fail_when_late(Duration patience) {
  co_await sys::sleep_until(after(patience));
  throw Error(ErrorKind::timed_out, "the build took over {} s (`templates.build_timeout`)", patience / 1s);
}

void add_cache_entries(const BuildWork& work, store::Changes& changes) {
  for (const auto& [key, stage] : work.cache_entries)
    store::put_stage(changes, work.record.tenant, key, stage);
}

}  // namespace

struct Builds::Job {
  Job(Commons& commons, model::Build record, model::BuildRequest request)
      : work(commons, std::move(record), std::move(request)) {}

  Task<> make() {
    release = co_await run_build(work);
    is_made = true;
  }

  Task<> wait_for_cancel() {
    while (!is_cancelled) co_await cancelled.wait(kUntilCancelled);
  }

  Task<> wait_for_recipe() {
    for (const Deadline deadline = after(kRecipePatience); work.record.awaits_recipe;)
      co_await work.log.changed.wait_for("the client to send it", deadline);
  }

  BuildWork work;
  sys::Semaphore suppliers{1};
  std::optional<model::Release> release;
  bool is_made = false;
  bool is_cancelled = false;
  bool has_ended = false;
  sys::Event cancelled;
};

Builds::Builds(Commons& commons)
    : commons_(commons), turns_(commons.settings.builds_at_once), tasks_(commons.loop) {}

Builds::~Builds() = default;

Task<> Builds::start() {
  std::vector<model::Build> left = co_await store::unfinished_builds(commons_.store);
  store::Changes changes;
  for (model::Build& build : left) {
    build.state = BuildState::failed;
    build.problem = interrupted();
    build.completed_at = sys::now();
    store::put_build(changes, build);
  }
  if (!left.empty()) co_await commons_.operations.commit_if_possible(std::move(changes));
  tasks_.spawn(expire_periodically());
}

Task<> Builds::stop() {
  co_await tasks_.stop();
  for (const auto& [id, job] : jobs_) job->work.holds.clear();
}

Task<> Builds::put_upload(std::string tenant, std::string key, model::ByteSource bytes) {
  model::validate_upload_key(key);
  const std::uint64_t most = largest_image_of(commons_, tenant);
  co_await commons_.node.workshop().put_upload(std::move(tenant), std::move(key), std::move(bytes), most);
}

Task<bool> Builds::has_upload(std::string tenant, std::string key) {
  model::validate_upload_key(key);
  co_return co_await commons_.node.workshop().has_upload(std::move(tenant), std::move(key));
}

Task<model::Build> Builds::submit(std::string tenant, std::string name, model::BuildRequest request) {
  if (const std::optional<std::string> built_in = model::built_in_named(name)) {
    name = *built_in;
    request = {.tags = {}, .resources = request.resources};
  } else {
    validate_template_name(name);
    model::validate(request.recipe);
    if (const auto& from = request.recipe.origin.from_template;
        from && std::ranges::none_of(
                    jobs_, [&](const auto& job) { return job.second->work.record.tenant == tenant; }))
      commons_.templates.choose(tenant, from->base);  // Otherwise a build ahead of this one may make it.
  }
  const std::shared_ptr<Job> job = new_job(tenant, name, std::move(request));
  const model::Build record = job->work.record;
  const model::IdempotencyKey no_key{.tenant = tenant};
  co_await sys::shield(sys::on_failure(accept(job, no_key), job->work.bench->close()));
  co_return record;
}

Task<model::Build> Builds::announce(model::IdempotencyKey key, std::string name,
                                    model::BuildRequest request) {
  validate_template_name(name);
  const std::string id =
      co_await commons_.operations.once(key, begin_announce(key, name, std::move(request)));
  co_return co_await get(key.tenant, id);
}

Task<std::string> Builds::begin_announce(model::IdempotencyKey key, std::string name,
                                         model::BuildRequest request) {
  const std::shared_ptr<Job> job = new_job(key.tenant, name, std::move(request));
  co_await commons_.templates.create_if_missing(key.tenant, name);
  model::Build& record = job->work.record;
  record.created_at = sys::now();  // No earlier than its template.
  record.awaits_recipe = true;
  record.step = model::kOriginStep;
  job->work.step_title = "waiting for its recipe";
  co_await sys::shield(sys::on_failure(accept(job, key), job->work.bench->close()));
  co_return record.id;
}

Task<> Builds::supply(model::IdempotencyKey key, std::string id, model::BuildRequest request) {
  model::validate(request.recipe);
  if (request.furnishing) validate(*request.furnishing);
  co_await commons_.operations.once(key, begin_supply(key, id, std::move(request)));
}

Task<std::string> Builds::begin_supply(model::IdempotencyKey key, std::string id,
                                       model::BuildRequest request) {
  const std::shared_ptr<Job> job = find_job(key.tenant, id);
  sys::Semaphore::Permit turn;
  if (job) turn = co_await job->suppliers.acquire(1, after(kLockPatience));
  if (!job || job->is_cancelled || !job->work.record.awaits_recipe)
    throw Error(ErrorKind::failed_precondition, "the build has begun already, or has ended");
  BuildWork& work = job->work;
  co_await work.bench->take_uploads(model::uploads_of(request.recipe));
  store::Changes changes;
  changes.remember(key, id, sys::now());
  if (!key.key.empty()) co_await commons_.store.commit(std::move(changes), store::Durability::process);
  work.request.recipe = std::move(request.recipe);
  work.request.furnishing = std::move(request.furnishing);
  work.request.force = work.is_forced = request.force;
  work.record.awaits_recipe = false;
  work.log.changed.notify();
  co_return id;
}

Task<> Builds::withdraw(std::string tenant, std::string id) {
  const std::shared_ptr<Job> job = find_job(tenant, id);
  if (job && job->work.record.awaits_recipe) co_await cancel(std::move(tenant), std::move(id));
}

std::shared_ptr<Builds::Job> Builds::new_job(const std::string& tenant, const std::string& name,
                                             model::BuildRequest request) {
  if (request.tags.size() > kMaxBuildTags)
    throw Error(ErrorKind::invalid, "a build may have up to {} tags", kMaxBuildTags)
        .with("field", "publish_tags");
  for (const std::string& tag : request.tags) validate_tag(tag);
  if (request.network) {
    model::validate(*request.network, commons_.settings.profiles);
    // A template's apps start again with no secret lent, and must not go round a proxy then.
    if (request.network->proxy || !request.network->workload_tokens.empty())
      throw Error(ErrorKind::invalid, "a build cannot have a proxy of its own, or workload tokens");
    commons_.loans.take_in(tenant, *request.network, {});
  }
  if (unfinished(tenant).size() >= kMaxUnfinishedBuilds)
    throw Error(ErrorKind::rate_limited, "the tenant {} has {} builds waiting", tenant, kMaxUnfinishedBuilds);

  model::Build record{.id = sys::make_id("bld_"),
                      .tenant = tenant,
                      .name = name,
                      .tags = request.tags,
                      .created_at = sys::now()};
  auto job = std::make_shared<Job>(commons_, std::move(record), std::move(request));
  job->work.record.size = job->work.size;
  commons_.tenants.quotas().require_size(tenant, job->work.size);
  return job;
}

Task<> Builds::accept(std::shared_ptr<Job> job, model::IdempotencyKey key) {
  const BuildWork& work = job->work;
  co_await work.bench->take_uploads(model::uploads_of(work.request.recipe));
  store::Changes changes;
  store::put_build(changes, work.record);
  changes.remember(key, work.record.id, sys::now());
  co_await commons_.store.commit(std::move(changes), store::Durability::process);
  jobs_[work.record.id] = job;
  tasks_.spawn(sys::finally(carry_out(job), clear(job)));
}

Task<> Builds::run_in_turn(Job& job) {
  co_await job.wait_for_recipe();
  const std::uint64_t share = std::max<std::uint64_t>(turns_.capacity() - 1, 1);
  sys::Semaphore& own = tenant_turns_.try_emplace(job.work.record.tenant, share).first->second;
  const sys::Semaphore::Permit among_own = co_await own.acquire(1, kUntilCancelled);
  // Held until the release is published, which the next build may begin from.
  job.work.holds.push_back(among_own);
  job.work.holds.push_back(co_await turns_.acquire(1, kUntilCancelled));
  job.work.record.state = BuildState::running;
  co_await sys::race(job.make(), fail_when_late(commons_.settings.build_patience));
}

Task<> Builds::carry_out(std::shared_ptr<Job> job) {
  BuildWork& work = job->work;
  model::Build ended;
  const auto end_as = [&](BuildState state, store::Changes& changes) {
    ended.state = state;
    ended.progress.clear();
    ended.awaits_recipe = false;
    ended.completed_at = sys::now();
    if (state != BuildState::canceled) add_cache_entries(work, changes);
    store::put_build(changes, ended, work.log.lines());
  };
  const Templates::Recorder record_success = [&](const model::Release& release, store::Changes& changes) {
    ended.release_id = release.id;
    ended.digest = release.digest;
    end_as(BuildState::succeeded, changes);
  };

  try {
    co_await sys::race(run_in_turn(*job), job->wait_for_cancel());
    ended = work.record;
    if (job->release) co_await commons_.templates.publish(*job->release, ended, record_success);
  } catch (const std::exception& error) {
    work.log.end_output();
    ended = work.record;
    ended.problem = problem_in_step(work, error);
    work.log.say(model::LogLevel::error,
                 ended.problem->message.substr(0, ended.problem->message.find(". Its output")));
  }
  if (!ended.completed_at) {
    store::Changes changes;
    const BuildState unless_failed = job->is_made ? BuildState::succeeded : BuildState::canceled;
    end_as(ended.problem ? BuildState::failed : unless_failed, changes);
    co_await work.bench->clear_files();  // With the disk full, that may be what makes room for the record.
    co_await commons_.operations.commit_persistently(std::move(changes));
  }
  work.record = ended;
  // Its claims end with it, so what it has stored must be counted first.
  if (commons_.tenants.limits_of(ended.tenant).storage_mib)
    co_await commons_.tenants.quotas().recount(ended.tenant);
}

Task<> Builds::clear(std::shared_ptr<Job> job) {
  const std::shared_ptr<void> at_the_end(nullptr, [this, job](void*) {
    job->work.holds.clear();
    job->has_ended = true;
    job->work.log.changed.notify();
    jobs_.erase(job->work.record.id);
    commons_.housekeeping.collect_soon();
  });
  // It may be taking its uploads.
  const sys::Semaphore::Permit turn = co_await job->suppliers.acquire(1, kUntilCancelled);
  co_await job->work.bench->close();
}

std::shared_ptr<Builds::Job> Builds::find_job(const std::string& tenant, const std::string& id) const {
  const auto found = jobs_.find(id);
  return found != jobs_.end() && found->second->work.record.tenant == tenant ? found->second : nullptr;
}

Task<model::Build> Builds::get(std::string tenant, std::string id) {
  if (const std::shared_ptr<Job> job = find_job(tenant, id)) co_return job->work.record;
  std::optional<model::Build> build;
  if (sys::is_id(id, "bld_")) build = co_await store::find_build(commons_.store, tenant, id);
  if (!build)
    throw Error(ErrorKind::not_found, "there is no build {}", sys::quote(id)).with("resource", "build");
  co_return std::move(*build);
}

Task<std::vector<model::Build>> Builds::list(std::string tenant, std::optional<std::string> name,
                                             std::string before_id, std::size_t limit) {
  if (name) name = model::built_in_named(*name).value_or(*name);
  std::vector<model::Build> builds =
      co_await store::list_builds(commons_.store, tenant, name, before_id, static_cast<std::int64_t>(limit));
  for (model::Build& build : builds) {
    if (const std::shared_ptr<Job> job = find_job(tenant, build.id)) build = job->work.record;
  }
  co_return builds;
}

Task<model::Build> Builds::cancel(std::string tenant, std::string id) {
  if (const std::shared_ptr<Job> job = find_job(tenant, id)) {
    job->is_cancelled = true;
    job->cancelled.notify();
    for (const Deadline deadline = after(kCancelPatience); !job->has_ended;)
      co_await job->work.log.changed.wait_for("the build to end", deadline);
  }
  co_return co_await get(std::move(tenant), std::move(id));
}

Task<BuildLogPage> Builds::read_log(std::string tenant, std::string id, std::size_t offset, std::size_t limit,
                                    Deadline deadline) {
  BuildLogPage page;
  const auto take = [&](std::span<const model::BuildLine> all, bool has_ended) {
    const auto rest = all.subspan(std::min(offset, all.size()));
    std::ranges::copy(rest.first(std::min(limit, rest.size())), std::back_inserter(page.lines));
    page.is_last = has_ended && page.lines.size() == rest.size();
  };
  if (const std::shared_ptr<Job> job = find_job(tenant, id)) {
    if (offset >= job->work.log.lines().size()) co_await job->work.log.changed.wait(deadline);
    page.build = job->work.record;
    take(job->work.log.lines(), job->has_ended);
    co_return page;
  }
  page.build = co_await get(tenant, id);
  const std::optional<std::string> stored = co_await store::find_build_log(commons_.store, tenant, id);
  take(sys::decode<std::vector<model::BuildLine>>(stored.value_or("[]")), true);
  co_return page;
}

std::vector<std::string> Builds::unfinished(const std::string& tenant) const {
  std::vector<std::string> ids;
  for (const auto& [id, job] : jobs_) {
    if (job->work.record.tenant == tenant) ids.push_back(id);
  }
  return ids;
}

Task<> Builds::expire_periodically() {
  const auto ago = [](Duration span) { return std::chrono::floor<Time::duration>(sys::now() - span); };
  for (;;) {
    co_await sys::sleep_until(after(10min));
    store::Changes changes;
    store::purge_builds(changes, ago(commons_.settings.expiry.logs), ago(kStageLife));
    co_await commons_.operations.commit_persistently(std::move(changes));
  }
}

}  // namespace paddock::control
