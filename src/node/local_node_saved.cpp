// The part of `LocalNode` that saves sandboxes, and starts them from what was saved.
#include "node/local_node.h"
#include "node/resources.h"
#include "node/survey.h"
#include "node/transfer.h"
#include "snapshot/load.h"
#include "sys/log.h"

namespace paddock::node {

void LocalNode::require_fit(const model::Origin& origin) const {
  if (origin.fit == fit_) return;
  const auto differing = [&](const model::Fit& fit) {
    if (origin.fit.engine != fit_.engine) return "the engine " + fit.engine;
    return origin.fit.vmm != fit_.vmm ? fit.vmm : "the CPU " + fit.cpu;
  };
  throw Error(
      ErrorKind::failed_precondition,
      "this memory ran on {}, and cannot run on {}; it is kept, and the disk can be booted without it "
      "(`--from-disk`, or \"memory\": false)",
      differing(origin.fit), differing(fit_))
      .with("reason", "memory_does_not_fit");
}

model::Placement LocalNode::placement_of(const Vm& vm, const Mould& mould) const {
  model::Placement placement{.machine_id = vm.id(), .origin = mould.seed.origin};
  placement.origin.fit = fit_;
  if (!mould.seed.memory) placement.origin.boot.reset();
  return placement;
}

Task<model::Stored> LocalNode::save_once(const model::Sandbox& sandbox, model::SaveRequest request) {
  if (!model::has_vm(sandbox.state)) co_return co_await save_dormant(storage_, sandbox, request);
  const std::shared_ptr<Resident> resident = find(sandbox.id);
  co_return co_await resident->save(sandbox, request);
}

Task<model::Stored> LocalNode::save(model::Sandbox sandbox, model::SaveRequest request) {
  std::optional<Error> full;
  try {
    co_return co_await save_once(sandbox, request);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::no_capacity) throw;
    full = error;
  }
  const bool made_room = co_await kept_disks_.drop_all();
  if (!made_room) throw Error(*full);
  co_return co_await save_once(sandbox, request);
}

Task<> LocalNode::start_from_saved(Resident& resident) {
  model::Sandbox& record = resident.record();
  MouldRequest request{.tenant = record.tenant, .state = record.saved.value(), .casting = Casting::many};
  request.with_memory = request.state.has_memory && record.request.with_memory;
  if (!request.with_memory) request.state.origin.size = record.size;
  const Shared<Mould>::Loader load = [&] { return mould_from_store(storage_, request); };
  const auto mould = co_await moulds_.get(
      fmt::format("{} {} {}", request.state.manifest, request.with_memory, sys::encode(request.state.origin)),
      load);
  const sys::Semaphore::Permit turn = co_await take_restore_turn();
  co_await cast(storage_, *mould, resident.vm(), false);
  record.placement = placement_of(resident.vm(), *mould);
  co_await resident.awaken(true);
}

LocalNode::Prepared& LocalNode::begin_preparing(std::string machine_id, sys::Semaphore::Permit memory) {
  const bool has_only_disk = !machine_id.empty();
  auto vm = std::make_unique<Vm>(host_, std::move(machine_id));
  Prepared& prepared = prepared_[vm->id()];
  prepared = {std::move(vm), std::move(memory), has_only_disk};
  return prepared;
}

Task<model::Placement> LocalNode::prepare(model::Sandbox sandbox, bool with_memory) {
  const std::string own_machine = sandbox.placement.machine_id;
  with_memory = with_memory && own_machine.empty() && sandbox.saved.value().has_memory;
  model::Size size = sandbox.size;
  if (with_memory) {
    require_fit(sandbox.saved->origin);
    size = sandbox.saved->origin.size;
  }
  // In a rollback, the VM that this replaces is about to give its share back.
  const auto present = residents_.find(sandbox.id);
  sys::Semaphore::Permit memory;
  if (present != residents_.end() && !present->second->vm().failure())
    memory = memory_mib_.take(size.memory_mib);
  if (!memory) memory = co_await admit(size);
  pool_.make_way();
  if (!own_machine.empty()) co_await retire(sandbox, model::SandboxState::stopped);

  Vm& vm = *begin_preparing(own_machine, std::move(memory)).vm;
  vm.set_sandbox_id(sandbox.id);
  model::Placement placement;
  Task<> starting = own_machine.empty() ? restore_saved(sandbox, with_memory, vm, placement)
                                        : boot_again(sandbox, vm, placement);
  co_await sys::on_failure(std::move(starting), discard(vm.id()));
  co_return placement;
}

Task<> LocalNode::boot_again(const model::Sandbox& sandbox, Vm& vm, model::Placement& placement) {
  Mould mould;
  mould.seed.origin = sandbox.placement.origin;
  mould.seed.origin.size = sandbox.size;
  const image::Image image = co_await host_.workers.run([&] {
    if (!fs::exists(vm.folder().scratch_disk()))
      throw Error(ErrorKind::failed_precondition, "sandbox {} has no disk to boot from", sandbox.id);
    return storage_.pins.open_image(mould.seed.origin.image);
  });
  const sys::Semaphore::Permit turn = co_await take_restore_turn();
  co_await vm.boot(image, sandbox.size);
  co_await vm.greet(image);
  placement = placement_of(vm, mould);
}

Task<> LocalNode::restore_saved(const model::Sandbox& sandbox, bool with_memory, Vm& vm,
                                model::Placement& placement) {
  MouldRequest request{.tenant = sandbox.tenant, .state = sandbox.saved.value(), .with_memory = with_memory};
  if (!with_memory) request.state.origin.size = sandbox.size;
  request.disk = kept_disks_.find(sandbox.id, request.state.manifest);
  const sys::Semaphore::Permit turn = co_await take_restore_turn();
  const auto mould = co_await mould_from_store(storage_, request);
  // A boot writes to the disk at once. A restored guest does not until it is activated.
  Task<> casting = cast(storage_, *mould, vm, true);
  if (!with_memory) casting = sys::finally(std::move(casting), kept_disks_.drop(sandbox.id));
  co_await std::move(casting);
  placement = placement_of(vm, *mould);
}

Task<std::vector<model::PreparedChild>> LocalNode::prepare_fork(model::Sandbox parent, std::size_t count) {
  const model::Origin origin =
      model::has_vm(parent.state) ? parent.placement.origin : parent.saved.value().origin;
  if (model::has_vm(parent.state) || parent.saved->has_memory) require_fit(origin);
  std::vector<model::PreparedChild> children(count);
  std::vector<Vm*> vms;
  std::vector<std::string> machine_ids;
  try {
    while (vms.size() < count) {
      sys::Semaphore::Permit memory = co_await admit(origin.size, vms.empty());
      vms.push_back(begin_preparing("", std::move(memory)).vm.get());
      machine_ids.push_back(vms.back()->id());
    }
  } catch (const Error& error) {
    if (vms.empty()) throw;
    for (model::PreparedChild& child : std::span(children).subspan(vms.size()))
      child.problem = model::Problem::from(error);
  }
  pool_.make_way();
  co_await sys::on_failure(cast_children(parent, vms, children), discard_all(machine_ids));
  co_return children;
}

Task<> LocalNode::cast_children(const model::Sandbox& parent, std::vector<Vm*> vms,
                                std::vector<model::PreparedChild>& children) {
  const Casting casting = vms.size() == 1 ? Casting::one : Casting::many;
  std::shared_ptr<const Mould> mould;
  bool disk_is_spare = true;
  if (model::has_vm(parent.state)) {
    const std::shared_ptr<Resident> resident = find(parent.id);
    mould = co_await resident->make_mould(parent, casting);
  } else {
    MouldRequest request{.tenant = parent.tenant, .state = parent.saved.value(), .casting = casting};
    request.disk = kept_disks_.find(parent.id, request.state.manifest);
    request.with_memory = request.state.has_memory;
    disk_is_spare = !request.disk && request.with_memory;
    mould = co_await mould_from_store(storage_, request);
  }
  std::vector<Task<>> castings;
  castings.reserve(vms.size());
  for (std::size_t i = 0; i < vms.size(); ++i)
    castings.push_back(cast_child(*mould, *vms[i], disk_is_spare && i == 0, children[i]));
  co_await sys::together(std::move(castings));
}

Task<> LocalNode::cast_child(const Mould& mould, Vm& vm, bool takes_disk, model::PreparedChild& child) {
  try {
    const sys::Semaphore::Permit turn = co_await take_restore_turn();
    require_headroom(host_.settings.machines_folder);
    co_await cast(storage_, mould, vm, takes_disk);
    child.placement = placement_of(vm, mould);
    co_return;
  } catch (const std::exception& error) {
    child.problem = model::Problem::from(error);
  }
  co_await discard(vm.id());
}

Task<> LocalNode::activate(model::Sandbox sandbox) {
  Prepared prepared = std::move(prepared_.extract(sandbox.placement.machine_id).mapped());
  co_await kept_disks_.drop(sandbox.id);  // The guest is about to write to it.
  Resident& resident = settle_in(std::move(sandbox), std::move(prepared.vm), std::move(prepared.memory));
  resident.live(start_in_turn(resident));
}

// A guest that had to share the CPUs with a hundred others would get its time late.
Task<> LocalNode::start_in_turn(Resident& resident) {
  const sys::Semaphore::Permit turn = co_await take_restore_turn();
  pool_.make_way();
  co_await resident.awaken(true);
}

Task<> LocalNode::discard(std::string machine_id) {
  const auto entry = prepared_.extract(machine_id);
  if (!entry) co_return;
  Vm& vm = *entry.mapped().vm;
  Task<> ending = entry.mapped().has_only_disk ? vm.halt(model::SandboxState::stopped) : vm.destroy();
  try {
    co_await sys::shield(std::move(ending));
  } catch (const std::exception& error) {
    log::error("cannot clear {}: {}", machine_id, error.what());
  }
}

Task<> LocalNode::discard_all(std::vector<std::string> machine_ids) {
  for (std::string& machine_id : machine_ids) co_await discard(std::move(machine_id));
}

Task<> LocalNode::check(model::Snapshot snapshot) {
  const blob::Chunks chunks(storage_.repository, snapshot.tenant);
  co_await storage_.transferring.run([&] { snapshot::check_chunks(chunks, snapshot.state.manifest); });
}

Task<std::shared_ptr<model::Download>> LocalNode::export_snapshot(model::Snapshot snapshot,
                                                                  bool with_template) {
  return begin_export(storage_, std::move(snapshot), with_template);
}

Task<std::shared_ptr<model::Upload>> LocalNode::import_snapshot(std::string tenant, model::Size largest) {
  co_return begin_import(storage_, std::move(tenant), largest);
}

Task<model::StorageSurvey> LocalNode::survey(const NeedsReader& read_needs, model::Removal removal) {
  const blob::Holds::Collection collection(storage_.repository.holds);
  const std::vector<model::Needs> needs = co_await read_needs();
  const std::set<std::string> kept = kept_disks_.machine_ids();
  model::StorageSurvey found =
      co_await storage_.bulk.run([&] { return survey_storage(storage_, collection, needs, kept, removal); });
  co_await storage_.bulk.run([&] { workshop_.survey_uploads(removal, found); });
  if (removal == model::Removal::everything) co_await kept_disks_.drop_all();
  co_return found;
}

}  // namespace paddock::node
