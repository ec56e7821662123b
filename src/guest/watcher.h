#pragma once

#include <functional>
#include <map>

#include "guest/jobs.h"
#include "guest/paths.h"

struct inotify_event;

namespace paddock::guest {

// What happens to a file, a folder's entries, or a whole tree. It blocks.
class Watcher {
 public:
  // Says of a folder below the root whether to watch it too.
  using Filter = std::function<bool(const std::string& relative_path)>;

  Watcher(std::string root, Filter descends);

  const std::string& root() const { return root_; }
  // Readable when there may be events.
  int fd() const { return inotify_.get(); }
  // Some of those that are waiting, with paths relative to the root. Empty if there is none.
  std::vector<model::FileEvent> take_events();

 private:
  void watch_tree(const std::string& relative_path, bool is_new);
  void forget_tree(const std::string& relative_path);
  void note(const inotify_event& event);
  void report(const std::string& relative_path, model::FileEventKind kind);

  std::string root_;
  Filter descends_;
  sys::Fd inotify_;
  std::map<int, std::string> folders_;
  std::uint32_t draft_cookie_ = 0;
  bool draft_is_new_ = false;
  std::vector<model::FileEvent> events_;
};

// Of the requested path, which must be there. It makes this thread the account's.
fs::path begin_watching(const Account& account, const model::WatchRequest& request);

// Answers with no events once it is watching, and then with each batch, until the caller leaves.
void stream_file_events(Job& job, const Account& account, const model::WatchRequest& request);

}  // namespace paddock::guest
