#include "guest/changes.h"

#include <fnmatch.h>
#include <poll.h>

#include "sys/text.h"

namespace paddock::guest {
namespace {

constexpr std::size_t kMaxRecordBytes = 8 * kMiB;
constexpr std::size_t kMaxReportBytes = 2 * kMiB;
constexpr std::array kDefaultExcludes{".git",  "node_modules", "__pycache__", ".cache",
                                      ".venv", "*.pyc",        "*.swp"};

std::size_t cost_of(const model::ChangedFile& file) {
  return 2 * (file.root.size() + file.path.size()) + 200;
}

// The whole path, or one of its names. "**/" also stands for no folder at all.
bool glob_matches(const std::string& glob, const std::string& path) {
  if (::fnmatch(glob.c_str(), path.c_str(), FNM_LEADING_DIR) == 0) return true;
  if (glob.starts_with("**/") && glob_matches(glob.substr(3), path)) return true;
  return glob.find('/') == std::string::npos &&
         std::ranges::any_of(sys::split(path, '/'), [&](std::string_view name) {
           return ::fnmatch(glob.c_str(), std::string(name).c_str(), 0) == 0;
         });
}

bool any_matches(const std::vector<std::string>& globs, const std::string& path) {
  return std::ranges::any_of(globs, [&](const std::string& glob) { return glob_matches(glob, path); });
}

}  // namespace

model::ChangeReport Changes::answer(const Account& account, const model::ChangeRequest& request) {
  const std::scoped_lock lock(mutex_);
  if (request.verb == model::ChangeVerb::disable) recording_.reset();
  if (request.verb == model::ChangeVerb::enable &&
      (!recording_ || sys::encode(recording_->request()) != sys::encode(request)))
    recording_ = std::make_unique<Recording>(account, request);
  return recording_ ? recording_->report(request) : model::ChangeReport();
}

Changes::Recording::Recording(const Account& account, model::ChangeRequest request)
    : request_(std::move(request)) {
  std::vector<std::string> roots = request_.roots;
  if (roots.empty()) roots = {"~", "/tmp"};
  for (const std::string& root : roots)
    watchers_.emplace_back(resolve(account, root),
                           [this](const std::string& path) { return !is_excluded(path); });
  thread_ = std::thread([this] { follow(); });
}

Changes::Recording::~Recording() {
  signal_event(stop_.get());
  thread_.join();
}

bool Changes::Recording::is_excluded(const std::string& path) const {
  return any_matches(request_.exclude_globs, path) ||
         (request_.use_default_excludes &&
          std::ranges::any_of(kDefaultExcludes, [&](const char* glob) { return glob_matches(glob, path); }));
}

void Changes::Recording::follow() {
  std::vector<pollfd> waits{{stop_.get(), POLLIN, 0}};
  for (const Watcher& watcher : watchers_) waits.push_back({watcher.fd(), POLLIN, 0});
  while (::poll(waits.data(), waits.size(), -1) < 0 || waits[0].revents == 0) {
    {
      const std::scoped_lock lock(mutex_);
      catch_up();
    }
    std::this_thread::sleep_for(10ms);  // The kernel merges repeats meanwhile.
  }
}

void Changes::Recording::catch_up() {
  for (Watcher& watcher : watchers_) {
    // Enough rounds to empty the kernel's queue, and no more, however busy the files are.
    for (int round = 0; round < 300; ++round) {
      const std::vector<model::FileEvent> events = watcher.take_events();
      if (events.empty()) break;
      for (const model::FileEvent& event : events) record(sys::as_utf8(watcher.root()), event);
    }
  }
}

void Changes::Recording::record(const std::string& root, const model::FileEvent& event) {
  const Time now = sys::now();
  const std::uint64_t cursor = std::max<std::uint64_t>(last_cursor_ + 1, now.time_since_epoch().count());
  if (event.kind == model::FileEventKind::unknown) lost_until_ = last_cursor_ = cursor;
  const bool is_included = request_.include_globs.empty() || any_matches(request_.include_globs, event.path);
  if (event.path.empty() || !is_included || is_excluded(event.path)) return;
  last_cursor_ = cursor;
  model::ChangedFile file{.root = root, .path = event.path};
  const auto [known, is_new] = cursors_.try_emplace({root, event.path}, cursor);
  if (is_new) bytes_ += cost_of(file);
  if (!is_new) file = std::move(files_.extract(std::exchange(known->second, cursor)).mapped());
  file.last_modified_at = now;
  if (std::ranges::count(file.kinds, event.kind) == 0) file.kinds.push_back(event.kind);
  files_.emplace(cursor, std::move(file));
  while (bytes_ > kMaxRecordBytes) {
    const auto oldest = files_.extract(files_.begin());
    bytes_ -= cost_of(oldest.mapped());
    cursors_.erase({oldest.mapped().root, oldest.mapped().path});
    lost_until_ = std::max(lost_until_, oldest.key());
  }
}

model::ChangeReport Changes::Recording::report(const model::ChangeRequest& request) {
  const std::scoped_lock lock(mutex_);
  catch_up();
  const std::uint64_t after = request.since
                                  ? std::max<std::int64_t>(request.since->time_since_epoch().count(), 1) - 1
                                  : request.cursor;
  model::ChangeReport report{.observed_since = observed_since_,
                             .retained_since = std::max(observed_since_, Time(Time::duration(lost_until_))),
                             .cursor = last_cursor_,
                             .overflowed = lost_until_ > after};
  std::size_t bytes = 0;
  for (auto file = files_.upper_bound(after);
       file != files_.end() && request.verb == model::ChangeVerb::report; ++file) {
    bytes += cost_of(file->second);
    if (bytes > kMaxReportBytes) {
      report.cursor = file->first - 1;
      report.overflowed = true;
      break;
    }
    report.files.push_back(file->second);
  }
  return report;
}

}  // namespace paddock::guest
