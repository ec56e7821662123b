#pragma once

#include "control/commons.h"

namespace paddock::control {

template <class Record>
struct Page {
  std::vector<Record> records;
  bool more = false;
};

// Creates, lists and deletes sandboxes, and records their failures.
class Sandboxes {
 public:
  explicit Sandboxes(Commons& commons) : commons_(commons), tasks_(commons.loop) {}

  // Takes over the sandboxes that an earlier server left.
  Task<> start();
  // A create or a delete that it left unfinished.
  Task<> take_up(model::Operation operation);
  Task<> stop() { return tasks_.stop(); }

  Task<OperationStatus> create(const model::IdempotencyKey& key, model::SandboxRequest request);
  Task<OperationStatus> remove(const model::IdempotencyKey& key, const std::string& sandbox_id);
  // If `still_due` says so once nothing else can change the sandbox.
  Task<> remove_when(const Presence& presence, model::Cause cause, const std::function<bool()>& still_due);

  Task<model::Sandbox> get(const std::string& tenant, const std::string& sandbox_id);
  // May end before `limit`, to bound its size.
  Task<Page<model::Sandbox>> list(const std::string& tenant, store::Position after, std::size_t limit,
                                  SandboxFilter filter = {});

 private:
  using Running = Operations::Running;

  Task<std::string> begin_create(const model::IdempotencyKey& key, model::Sandbox sandbox);
  Task<model::Snapshot> inherit_from_snapshot(model::Sandbox& sandbox);
  Task<> finish_create(std::shared_ptr<Running> running, std::optional<model::Operation> recorded_result,
                       Throttle::Ticket turn = nullptr);
  Task<> restart_create(std::shared_ptr<Running> running, model::Sandbox sandbox);
  Task<std::string> request_remove(const model::IdempotencyKey& key, const std::string& sandbox_id);
  Task<std::string> begin_remove(model::Sandbox sandbox, model::Operation operation, store::Changes changes);
  Task<> finish_remove(std::shared_ptr<Running> running, std::optional<model::Sandbox> sandbox);
  // Up to `count` records that may match. Fewer only if there are no more.
  Task<std::vector<model::Sandbox>> read_batch(const std::string& tenant, const SandboxFilter& filter,
                                               store::Position after, std::size_t count);

  Task<> follow_failures();
  Task<> record_failure(model::SandboxFailure failure);

  Commons& commons_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::control
