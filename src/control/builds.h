#pragma once

#include "control/templates.h"
#include "store/store.h"
#include "sys/semaphore.h"

namespace paddock::control {

struct BuildLogPage {
  model::Build build;
  std::vector<model::BuildLine> lines;
  bool is_last = false;  // The build has ended, and no line follows these.
};

// Queues builds, runs a few at a time, and keeps their records and logs.
class Builds {
 public:
  explicit Builds(Commons& commons);
  ~Builds();

  // Fails those that an earlier server left unfinished.
  Task<> start();
  Task<> stop();

  // See `model::Workshop`.
  Task<> put_upload(std::string tenant, std::string key, model::ByteSource bytes);
  Task<bool> has_upload(std::string tenant, std::string key);

  // The template is made with its first release. For the name of a built-in one, the recipe is ignored, and
  // that is made ready at the size asked for.
  Task<model::Build> submit(std::string tenant, std::string name, model::BuildRequest request);
  // The same in two calls, for a client that wants the id before it has sent its files. The first makes the
  // template, and leaves out the recipe, `force` and the furnishing, which are all that the second takes.
  Task<model::Build> announce(model::IdempotencyKey key, std::string name, model::BuildRequest request);
  Task<> supply(model::IdempotencyKey key, std::string id, model::BuildRequest request);
  // Cancels it, if it still awaits its recipe.
  Task<> withdraw(std::string tenant, std::string id);

  Task<model::Build> get(std::string tenant, std::string id);
  // Newest first, after the one with that id, which may be empty. Unset `name`: of all templates.
  Task<std::vector<model::Build>> list(std::string tenant, std::optional<std::string> name,
                                       std::string before_id, std::size_t limit);
  // Returns once it has ended, and has left nothing.
  Task<model::Build> cancel(std::string tenant, std::string id);
  // The lines from `offset` on. If there is none yet, it waits until the deadline for any news.
  Task<BuildLogPage> read_log(std::string tenant, std::string id, std::size_t offset, std::size_t limit,
                              Deadline deadline);

  // Those that are queued or running.
  std::vector<std::string> unfinished(const std::string& tenant) const;

 private:
  struct Job;

  std::shared_ptr<Job> new_job(const std::string& tenant, const std::string& name,
                               model::BuildRequest request);
  Task<std::string> begin_announce(model::IdempotencyKey key, std::string name, model::BuildRequest request);
  Task<std::string> begin_supply(model::IdempotencyKey key, std::string id, model::BuildRequest request);
  Task<> accept(std::shared_ptr<Job> job, model::IdempotencyKey key);
  Task<> carry_out(std::shared_ptr<Job> job);
  Task<> run_in_turn(Job& job);
  Task<> clear(std::shared_ptr<Job> job);
  std::shared_ptr<Job> find_job(const std::string& tenant, const std::string& id) const;
  Task<> expire_periodically();

  Commons& commons_;
  std::map<std::string, std::shared_ptr<Job>> jobs_;  // By id.
  sys::Semaphore turns_;
  std::map<std::string, sys::Semaphore> tenant_turns_;  // So that no tenant's queue is ahead of another's.
  sys::TaskGroup tasks_;
};

}  // namespace paddock::control
