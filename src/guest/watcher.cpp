#include "guest/watcher.h"

#include <linux/magic.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "guest/draft.h"
#include "sys/tree.h"

namespace paddock::guest {
namespace {

using model::FileEventKind;

constexpr std::uint32_t kWatchedEvents =
    IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF | IN_EXCL_UNLINK;
constexpr std::size_t kMaxWaitingEvents = 100'000;
constexpr std::ptrdiff_t kEventsInReply = 100;

std::string joined(const std::string& folder, std::string_view name) {
  return fmt::format("{}{}{}", folder, folder.empty() || name.empty() || folder == "/" ? "" : "/", name);
}

FileEventKind kind_of(std::uint32_t mask) {
  if ((mask & (IN_CREATE | IN_MOVED_TO)) != 0) return FileEventKind::created;
  if ((mask & (IN_DELETE | IN_DELETE_SELF)) != 0) return FileEventKind::removed;
  if ((mask & (IN_MOVED_FROM | IN_MOVE_SELF)) != 0) return FileEventKind::renamed;
  return (mask & IN_ATTRIB) != 0 ? FileEventKind::chmod : FileEventKind::modified;
}

}  // namespace

Watcher::Watcher(std::string root, Filter descends)
    : root_(std::move(root)),
      descends_(std::move(descends)),
      inotify_(sys::check(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC), "start another watch")) {
  check_path(::inotify_add_watch(fd(), root_.c_str(), kWatchedEvents), "watch", root_);
  watch_tree("", false);
  if (!events_.empty())
    throw Error(ErrorKind::invalid, "{} has too many folders to watch", sys::quote(root_));
}

void Watcher::watch_tree(const std::string& relative_path, bool is_new) {
  const std::string path = joined(root_, relative_path);
  const int watch = ::inotify_add_watch(
      fd(), path.c_str(), kWatchedEvents | (relative_path.empty() ? 0 : IN_DONT_FOLLOW | IN_ONLYDIR));
  if (watch < 0 && errno == ENOSPC) report("", FileEventKind::unknown);
  if (watch < 0) return;
  folders_[watch] = relative_path;
  if (!descends_) return;
  std::error_code gone;
  for (fs::directory_iterator entry(path, gone), end; !gone && entry != end; entry.increment(gone)) {
    const std::string child = joined(relative_path, entry->path().filename().native());
    // What was made in a new folder before it was watched.
    if (is_new && !entry->path().filename().native().starts_with(sys::kDraftPrefix))
      report(child, FileEventKind::created);
    std::error_code unknown;
    if (!entry->is_symlink(unknown) && entry->is_directory(unknown) && descends_(child))
      watch_tree(child, is_new);
  }
}

void Watcher::forget_tree(const std::string& relative_path) {
  std::erase_if(folders_, [&](const auto& folder) {
    const bool is_inside = folder.second == relative_path || folder.second.starts_with(relative_path + "/");
    if (is_inside) ::inotify_rm_watch(fd(), folder.first);
    return is_inside;
  });
}

void Watcher::report(const std::string& relative_path, FileEventKind kind) {
  model::FileEvent event{sys::as_utf8(relative_path), kind};
  if (events_.size() >= kMaxWaitingEvents) event = {"", FileEventKind::unknown};
  if (events_.empty() || events_.back() != event) events_.push_back(std::move(event));
}

void Watcher::note(const inotify_event& event) {
  if ((event.mask & IN_Q_OVERFLOW) != 0) {
    report("", FileEventKind::unknown);
    watch_tree("", false);
  }
  if ((event.mask & IN_IGNORED) != 0) folders_.erase(event.wd);
  const auto folder = folders_.find(event.wd);
  const std::string_view name = event.len > 0 ? event.name : "";
  // A folder's own events come to its parent too.
  if (folder == folders_.end() || (name.empty() && !folder->second.empty())) return;
  if (name.starts_with(sys::kDraftPrefix)) {
    if (event.cookie != 0) draft_cookie_ = event.cookie;
    if (event.cookie != 0) draft_is_new_ = name.substr(sys::kDraftPrefix.size()).starts_with(kNewFileMark);
    return;
  }
  const std::string path = joined(folder->second, name);
  const FileEventKind kind = kind_of(event.mask);
  const bool was_draft = event.cookie != 0 && event.cookie == draft_cookie_;
  if (!was_draft || draft_is_new_) report(path, kind);
  if (was_draft) report(path, FileEventKind::modified);
  if ((event.mask & IN_ISDIR) == 0 || name.empty()) return;
  if (kind == FileEventKind::renamed) forget_tree(path);
  if (kind == FileEventKind::created && descends_ && descends_(path)) watch_tree(path, true);
}

std::vector<model::FileEvent> Watcher::take_events() {
  alignas(inotify_event) std::array<char, 16 * kKiB> buffer;
  while (events_.empty()) {
    const std::size_t size = sys::try_read(fd(), buffer).value_or(0);
    if (size == 0) break;
    for (std::size_t at = 0; at < size;) {
      const auto& event = *reinterpret_cast<const inotify_event*>(&buffer.at(at));
      note(event);
      at += sizeof event + event.len;
    }
  }
  return std::exchange(events_, {});
}

fs::path begin_watching(const Account& account, const model::WatchRequest& request) {
  become(account, request.privileged);
  fs::path path = resolve(account, request.path);
  struct stat status{};
  check_path(::lstat(path.c_str(), &status), "watch", path);
  constexpr std::array<long, 5> kShared{FUSE_SUPER_MAGIC, NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, SMB2_SUPER_MAGIC,
                                        CIFS_SUPER_MAGIC};
  struct statfs filesystem{};
  if (request.local_only && ::statfs(path.c_str(), &filesystem) == 0 &&
      std::ranges::count(kShared, filesystem.f_type) > 0) {
    throw Error(ErrorKind::invalid, "{} is on a network mount, where others' changes are not seen",
                sys::quote(path.native()));
  }
  return path;
}

void stream_file_events(Job& job, const Account& account, const model::WatchRequest& request) {
  const fs::path path = begin_watching(account, request);
  // A file is watched from its folder, since most writers replace it.
  const bool is_file = !fs::is_directory(path);
  const fs::path root = is_file ? fs::canonical(path).parent_path() : path;
  const std::string name = is_file ? sys::as_utf8(fs::canonical(path).filename().native()) : "";
  Watcher::Filter descends;
  if (request.recursive && !is_file) descends = [](const std::string&) { return true; };
  Watcher watcher(root, std::move(descends));
  job.reply(std::vector<model::FileEvent>());
  for (;; job.wait_until_readable(watcher.fd())) {
    std::vector<model::FileEvent> events = watcher.take_events();
    std::erase_if(events, [&](const model::FileEvent& event) {
      return is_file && event.path != name && event.kind != FileEventKind::unknown;
    });
    for (model::FileEvent& event : events)
      event.path = joined(sys::as_utf8(path.native()), is_file ? "" : event.path);
    for (auto next = events.begin(); next != events.end();) {
      const auto first = std::exchange(next, next + std::min(kEventsInReply, events.end() - next));
      job.reply(std::vector(first, next));
    }
  }
}

}  // namespace paddock::guest
