#include "guest/replays.h"

#include "sys/error.h"

namespace paddock::guest {
namespace {

constexpr Duration kResultLife = 1min;
constexpr Duration kKeyLife = 10min;
constexpr Duration kTwinPatience = 30s;
constexpr std::size_t kMaxKeys = 50'000;

}  // namespace

model::FileResult Replays::run(const model::Once& once, bool keeps_result,
                               const std::function<model::FileResult()>& change) {
  std::unique_lock lock(mutex_);
  const auto is_free = [&] {
    const auto same = entries_.find(once.key);
    return same == entries_.end() || !same->second.is_running;
  };
  if (!settled_.wait_for(lock, kTwinPatience, is_free))
    throw Error(ErrorKind::busy, "a request with this Idempotency-Key is in progress");
  forget_old();
  const auto [found, is_new] = entries_.try_emplace(once.key);
  Entry& entry = found->second;
  if (is_new) order_.push_back(once.key);
  if (!is_new && entry.fingerprint != once.fingerprint && Clock::now() < entry.used_at + kKeyLife)
    throw Error(ErrorKind::idempotency_conflict, "this Idempotency-Key was used for a different request");
  if (entry.result && Clock::now() < entry.used_at + kResultLife) return *entry.result;
  entry = {.fingerprint = once.fingerprint, .result = {}, .is_running = true, .used_at = Clock::now()};
  lock.unlock();
  std::optional<model::FileResult> result;
  const auto settle = [&] {
    lock.lock();
    entry.is_running = false;
    entry.used_at = Clock::now();
    if (keeps_result) entry.result = result;
    settled_.notify_all();
  };
  try {
    result = change();
  } catch (...) {
    settle();
    throw;
  }
  settle();
  return *result;
}

void Replays::forget_old() {
  for (std::size_t looks = order_.size(); looks > 0; --looks) {
    const auto oldest = entries_.find(order_.front());
    if (order_.size() < kMaxKeys && Clock::now() < oldest->second.used_at + kKeyLife) return;
    order_.pop_front();
    if (oldest->second.is_running) {
      order_.push_back(oldest->first);
    } else {
      entries_.erase(oldest);
    }
  }
}

}  // namespace paddock::guest
