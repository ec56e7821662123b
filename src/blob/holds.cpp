#include "blob/holds.h"

namespace paddock::blob {

Holds::Hold::~Hold() {
  const std::scoped_lock lock(holds_.mutex_);
  for (const std::string& name : names_) {
    const auto entry = holds_.holders_.find(name);
    if (--entry->second == 0 && holds_.collections_ == 0) holds_.holders_.erase(entry);
  }
}

void Holds::Hold::add(const std::string& name) {
  const std::scoped_lock lock(holds_.mutex_);
  if (names_.insert(name).second) ++holds_.holders_[name];
}

Holds::Collection::Collection(Holds& holds) : holds_(holds) {
  const std::scoped_lock lock(holds_.mutex_);
  ++holds_.collections_;
}

Holds::Collection::~Collection() {
  const std::scoped_lock lock(holds_.mutex_);
  if (--holds_.collections_ == 0)
    std::erase_if(holds_.holders_, [](const auto& entry) { return entry.second == 0; });
}

void Holds::Collection::unless_held(const std::string& name, const std::function<void()>& remove) const {
  const std::scoped_lock lock(holds_.mutex_);
  if (!holds_.holders_.contains(name)) remove();
}

}  // namespace paddock::blob
