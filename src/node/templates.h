#pragma once

#include <map>
#include <memory>

#include "image/cache.h"
#include "node/vm.h"
#include "sys/semaphore.h"

namespace paddock::node {

// Makes, caches and loads the boot snapshot of each size that is asked for, and unloads idle ones.
class Templates {
 public:
  explicit Templates(Host& host);

  // Throws unless `reference` names a template of this node.
  void require_known(const std::string& reference) const;
  // Unknown until the template has been made or found.
  const std::optional<std::string>& digest() const { return digest_; }

  // The work is shared among callers, and once begun it goes on if they are cancelled.
  Task<std::shared_ptr<const BootSnapshot>> get(model::Size size);
  // What `get` is doing, if anything.
  std::string progress(model::Size size) const;
  // Starts `vm` from the snapshot.
  Task<> restore(Vm& vm, model::Size size);
  std::size_t loaded() const;

  Task<> stop() { return tasks_.stop(); }

 private:
  struct Entry {
    std::shared_ptr<const BootSnapshot> snapshot;
    std::optional<Error> error;
    std::string progress;
    std::size_t users = 0;  // Callers of `get` that wait, or hold what it gave them.
    sys::Event changed;
  };

  Task<> fill(model::Size size, std::shared_ptr<Entry> entry);
  Task<std::shared_ptr<const BootSnapshot>> load(model::Size size, Entry& entry);
  Task<> capture(const image::Image& image, model::Size size, fs::path draft);
  Task<> unload_when_idle(std::shared_ptr<Entry> entry);
  void unload(const BootSnapshot* snapshot);

  Host& host_;
  image::Cache cache_;
  sys::Semaphore loads_{2};  // Each may boot a VM that admission does not count.
  std::optional<std::string> digest_;
  std::map<model::Size, std::shared_ptr<Entry>> entries_;
  sys::TaskGroup tasks_;
};

}  // namespace paddock::node
