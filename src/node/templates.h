#pragma once

#include <map>

#include "egress/gateways.h"
#include "image/cache.h"
#include "model/workshop.h"
#include "node/storage.h"
#include "node/vm.h"
#include "sys/semaphore.h"

namespace paddock::node {

// Makes, caches and loads the boot snapshot of each shape that is asked for, and unloads idle ones.
class Templates {
 public:
  // Without these, it has only the built-in templates.
  struct ForTenants {
    Storage& storage;
    egress::Gateways& gateways;
  };

  explicit Templates(Host& host, std::optional<ForTenants> for_tenants = std::nullopt);

  // Unknown until that built-in template has been made or found.
  std::optional<std::string> digest_of(const std::string& built_in) const;
  // As much as is known before it has been loaded.
  model::Origin expected_origin(const model::Shape& shape) const;
  Task<image::Image> image_of(model::TemplateSource source, const image::Progress& report);

  // The work is shared among callers. For a built-in template, once begun it goes on if they are cancelled.
  Task<std::shared_ptr<const BootSnapshot>> get(model::Shape shape);
  // What `get` is doing, if anything.
  std::string progress(const model::Shape& shape) const;
  // Starts `vm` from the snapshot.
  Task<> restore(Vm& vm, model::Shape shape);
  // Unloads its snapshots, as soon as no VM has them.
  void forget(const std::string& image);

  std::size_t loaded() const;
  Task<> stop() { return tasks_.stop(); }

 private:
  struct Entry {
    std::shared_ptr<const BootSnapshot> snapshot;
    std::optional<Error> error;
    std::string progress;
    std::size_t users = 0;  // Callers of `get` that wait, or hold what it gave them.
    bool is_forgotten = false;
    sys::Event changed;
  };

  Task<> fill(model::Shape shape, std::shared_ptr<Entry> entry);
  Task<> give_up_when_unwanted(const model::Shape& shape, std::shared_ptr<Entry> entry);
  Task<> load(const model::Shape& shape, Entry& entry);
  Task<> boot_in_turn(const image::Image& image, model::Size size, const Entry& entry, fs::path draft,
                      const image::Progress& report);
  Task<> unload_when_idle(std::shared_ptr<Entry> entry);
  void unload(const BootSnapshot* snapshot);

  Host& host_;
  std::optional<ForTenants> for_tenants_;
  image::Cache cache_;
  // Each boots a VM that admission does not count. Apps may take minutes, so those take turns by tenant.
  sys::Semaphore boots_{2};
  sys::KeyedMutex boots_with_apps_;
  std::map<std::string, std::string> digests_;
  std::map<model::Shape, std::shared_ptr<Entry>> entries_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::node
