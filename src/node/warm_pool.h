#pragma once

#include <deque>

#include "node/storage.h"
#include "node/templates.h"

namespace paddock::node {

// VMs that are restored, warmed up and paused, so that a create only has to wake one. The usual shape always
// has its own. Other shapes get as many as were lately asked for, within a budget of memory.
class WarmPool {
 public:
  WarmPool(Storage& storage, Templates& templates, std::string authority);

  void start();
  // Destroys the VMs that nobody took.
  Task<> stop();

  // Null if none is ready. Either way it counts as demand.
  std::unique_ptr<Vm> take(const model::Shape& shape);
  std::size_t ready(const model::Shape& shape) const;
  void set_targets(const std::vector<model::PoolTarget>& targets);
  void forget(const std::string& image);

  // A request is about to need the CPUs: the refill stands still for a moment.
  void make_way();

 private:
  struct Shelf {
    model::Shape shape;
    std::optional<model::PoolTarget> target;
    std::deque<std::unique_ptr<Vm>> ready;
    std::deque<Deadline> demand;  // When it was lately asked for.
    bool is_filling = false;
    std::shared_ptr<blob::Holds::Hold> pins;  // The cache may be cleared while they wait.
    sys::Event changed;
  };

  Shelf& shelf_for(const model::Shape& shape);
  std::size_t wanted_on(Shelf& shelf) const;
  Task<> keep_stocked(Shelf& shelf);
  // False if there is nothing to do now.
  Task<bool> adjust(Shelf& shelf);
  Task<bool> make_room_on(const Shelf& shelf);
  Task<> wait_until_unwanted(Shelf& shelf);
  Task<> add_one(Shelf& shelf);
  Task<> prepare(Shelf& shelf, Vm& vm);
  Task<> hold_during_requests(const Shelf& shelf, Vm& vm);
  Task<> wait_for_quiet(const Shelf& shelf);

  Storage& storage_;
  Host& host_;
  Templates& templates_;
  std::string authority_;
  std::uint64_t budget_mib_;
  std::map<model::Shape, Shelf> shelves_;
  sys::Semaphore refill_turn_{1};
  Deadline busy_until_;
  Duration time_yielded_{};  // By the VM now being prepared.
  sys::Event request_came_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::node
