#pragma once

#include <list>
#include <mutex>
#include <thread>

#include "guest/watcher.h"

namespace paddock::guest {

// The record of which files have changed, kept while it is enabled, whether or not anyone asks.
class Changes {
 public:
  // From a job's thread.
  model::ChangeReport answer(const Account& account, const model::ChangeRequest& request);

 private:
  class Recording {
   public:
    Recording(const Account& account, model::ChangeRequest request);
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;
    ~Recording();

    const model::ChangeRequest& request() const { return request_; }
    model::ChangeReport report(const model::ChangeRequest& request);

   private:
    void follow();
    void catch_up();
    void record(const std::string& root, const model::FileEvent& event);
    bool is_excluded(const std::string& path) const;

    model::ChangeRequest request_;
    Time observed_since_ = sys::now();
    std::mutex mutex_;
    std::list<Watcher> watchers_;
    // By cursor, which is the time of a file's last change in microseconds, made unique.
    std::map<std::uint64_t, model::ChangedFile> files_;
    std::map<std::pair<std::string, std::string>, std::uint64_t> cursors_;
    std::size_t bytes_ = 0;
    std::uint64_t last_cursor_ = 0;
    std::uint64_t lost_until_ = 0;
    sys::Fd stop_ = make_event();
    std::thread thread_;
  };

  std::mutex mutex_;
  std::unique_ptr<Recording> recording_;
};

}  // namespace paddock::guest
