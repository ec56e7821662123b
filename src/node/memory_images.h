#pragma once

#include "engine/engine.h"
#include "sys/keyed_mutex.h"

namespace paddock::node {

// Loads each thing once, for as long as anybody uses it.
template <class Thing>
class Shared {
 public:
  using Loader = std::function<Task<std::shared_ptr<const Thing>>()>;

  Task<std::shared_ptr<const Thing>> get(std::string name, const Loader& load) {
    const auto turn = co_await loading_.lock(name, kUntilCancelled);  // Whoever loads has deadlines.
    std::erase_if(things_, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<const Thing> thing = things_[name].lock();
    if (!thing) thing = co_await load();
    things_[name] = thing;
    co_return thing;
  }

 private:
  std::map<std::string, std::weak_ptr<const Thing>> things_;
  sys::KeyedMutex loading_;
};

// VMs that map the same image share its pages.
using MemoryImages = Shared<engine::MemoryImage>;

// The memory of a booted template, in the form that `engine` needs. It blocks.
std::shared_ptr<const engine::MemoryImage> load_memory_image(const engine::Engine& engine,
                                                             const fs::path& file);

}  // namespace paddock::node
