#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "guest/accounts.h"
#include "model/file.h"

namespace paddock::guest {

// Watches of folders that collect their events until somebody asks. For any thread.
class KeptWatches {
 public:
  model::KeptEvents answer(const Account& account, const model::KeptWatchRequest& request);

 private:
  class Kept;

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Kept>> by_id_;
};

}  // namespace paddock::guest
