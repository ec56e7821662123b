#include "blob/damage.h"

#include <fcntl.h>

#include "sys/log.h"
#include "sys/text.h"

namespace paddock::blob {

// A line for each change: "+KEY" or "-KEY".
DamageList::DamageList(fs::path file) : file_(std::move(file)) {
  const std::string changes = sys::read_file_if_exists(file_).value_or("");
  for (const std::string_view line : sys::split(changes, '\n')) {
    if (line.starts_with('+')) keys_.emplace(line.substr(1));
    if (line.starts_with('-')) keys_.erase(std::string(line.substr(1)));
  }
}

bool DamageList::contains(const std::string& key) const {
  const std::scoped_lock lock(mutex_);
  return keys_.contains(key);
}

void DamageList::set(const std::string& key, bool is_damaged) {
  const std::scoped_lock lock(mutex_);
  const bool changes = is_damaged ? keys_.insert(key).second : keys_.erase(key) > 0;
  if (!changes) return;
  try {
    const sys::Fd file = sys::open_file(file_, O_WRONLY | O_CREAT | O_APPEND | O_DSYNC);
    sys::write_all(file.get(), fmt::format("\n{}{}", is_damaged ? '+' : '-', key), file_.native());
    if (keys_.empty()) fs::remove(file_);
  } catch (const std::exception& error) {
    log::warning("cannot note the state of chunk {}: {}", key, error.what());
  }
}

}  // namespace paddock::blob
