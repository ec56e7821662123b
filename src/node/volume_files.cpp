#include "node/volume_files.h"

#include <sys/stat.h>

#include <climits>
#include <deque>
#include <ranges>
#include <system_error>

#include "sys/files.h"
#include "sys/text.h"

namespace paddock::node {
namespace {

namespace files = link::files;
using files::Op;

constexpr std::uint32_t kSandboxUserId = 1000;
constexpr std::uint32_t kOpenFileMode = 0666;
constexpr std::uint32_t kOpenFolderMode = 0777;
constexpr int kMaxLinksFollowed = 40;
constexpr std::size_t kMaxListedDepth = 100;
constexpr std::uint32_t kNamesAtOnce = 128;
constexpr std::uint32_t kBytesAtOnce = 256 * kKiB;
constexpr Duration kRemovalPatience = 10min;

ErrorKind kind_of_refusal(int cause) {
  switch (cause) {
    case ENOENT:
    case ESTALE:
      return ErrorKind::not_found;
    case EEXIST:
    case EISDIR:
    case ENOTEMPTY:
      return ErrorKind::conflict;
    case ENOTDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case EINVAL:
      return ErrorKind::invalid;
    case EROFS:
      return ErrorKind::forbidden;
    default:
      return ErrorKind::internal;
  }
}

void require_valid_ownership(const model::FileOwnership& ownership) {
  if (ownership.mode > std::uint32_t{ALLPERMS})
    throw Error(ErrorKind::invalid, "`mode` must be from 0 to 4095, which is 7777 in octal");
  // To a guest's kernel, the last number is nobody at all.
  if (ownership.uid == UINT32_MAX || ownership.gid == UINT32_MAX)
    throw Error(ErrorKind::invalid, "`uid` and `gid` must be below {}", UINT32_MAX);
}

files::RequestHead making_of(const model::FileOwnership& ownership, std::uint32_t type) {
  return {.op = Op::make,
          .mode = type | ownership.mode.value_or(type == S_IFDIR ? kOpenFolderMode : kOpenFileMode),
          .uid = ownership.uid.value_or(kSandboxUserId),
          .gid = ownership.gid.value_or(kSandboxUserId)};
}

// Guests set these, and clients' dates end with the year 9999.
Time clamped_time(files::Timestamp stamp) {
  constexpr std::int64_t kYear10000 = 253'402'300'800;
  return Time(std::clamp<std::int64_t>(stamp.seconds, 0, kYear10000 - 1) * 1s +
              std::clamp<std::int64_t>(stamp.nanoseconds / 1000, 0, 999'999) * 1us);
}

class VisitedVolume final : public model::VolumeFiles {
 public:
  explicit VisitedVolume(volume::Visitor visitor) : visitor_(std::move(visitor)) {}

  Task<model::VolumeEntry> stat(std::string path) override {
    begin("find", path);
    const Place place = co_await walk(LastLink::keep);
    co_return co_await describe(path_, found_at(place));
  }

  Task<> remove(std::string path) override {
    begin("remove", path);
    if (path_ == "/") throw Error(ErrorKind::invalid, "a volume's root cannot be removed");
    const Place place = co_await walk(LastLink::keep);
    const files::Attributes found = found_at(place);
    if (S_ISDIR(found.mode)) co_await empty_folder(found.node);
    require_success(co_await unlink(place.folder, place.name, found));
    co_await sync(place.folder);
  }

  Task<model::EntrySource> list(std::string path, std::size_t depth) override {
    begin("list", path);
    if (depth < 1 || depth > kMaxListedDepth)
      throw Error(ErrorKind::invalid, "`depth` must be from 1 to {}", kMaxListedDepth);
    const files::Attributes folder = found_at(co_await walk(LastLink::follow));
    if (!S_ISDIR(folder.mode)) throw refusal(ENOTDIR);
    levels_ = {{.node = folder.node, .path = path_ == "/" ? "" : path_}};
    const model::EntrySource source = [this, depth] { return next_entries(depth); };
    co_return source;
  }

  Task<model::VolumeReading> read(std::string path) override {
    begin("read", path);
    const files::Attributes found = found_at(co_await walk(LastLink::follow));
    if (!S_ISREG(found.mode))
      throw Error(ErrorKind::invalid, "cannot read {}: it is not a file", sys::quote(path_));
    const files::RequestHead opening{.op = Op::open, .node = found.node};
    const files::Reply opened = co_await demand(opening);
    reading_ = opened.head.attributes;
    offset_ = 0;
    const model::VolumeReading reading{reading_.size, [this] { return next_bytes(); }};
    co_return reading;
  }

  Task<model::VolumeEntry> write(model::NewVolumeEntry file, model::ByteSource content) override {
    begin("write", file.path);
    require_valid_ownership(file.ownership);
    const LastLink last_link = file.force ? LastLink::follow : LastLink::keep;
    // So that a refusal comes before the upload. No folder is made until that has arrived.
    Place place = co_await walk(last_link);
    if (place.found && (!file.force || S_ISDIR(place.found->mode)))
      throw refusal(file.force ? EISDIR : EEXIST);
    if (!place.has_folder && !file.force) throw refusal(ENOENT);

    files::RequestHead making = making_of(file.ownership, S_IFREG);
    making.flags = files::flag::kDraft;
    const files::Reply draft = co_await demand(making);
    const files::NodeId node = draft.head.attributes.node;
    co_await fill(node, content);
    co_await sync(node);

    place = co_await walk(last_link, file.force ? &file.ownership : nullptr);
    if (!place.has_folder) throw refusal(ENOENT);
    const files::RequestHead naming{
        .op = Op::link,
        .node = node,
        .other = place.folder,
        .flags = files::flag::kDraft | (file.force ? 0 : files::flag::kNoReplace)};
    const files::Reply named = co_await demand(naming, place.name);
    co_await sync(place.folder);
    co_return co_await describe(path_, named.head.attributes);
  }

  Task<model::VolumeEntry> make_folder(model::NewVolumeEntry folder) override {
    begin("make the folder", folder.path);
    require_valid_ownership(folder.ownership);
    const LastLink last_link = folder.force ? LastLink::follow : LastLink::keep;
    const Place place = co_await walk(last_link, folder.force ? &folder.ownership : nullptr);
    if (!place.has_folder) throw refusal(ENOENT);
    std::optional<files::Attributes> made = place.found;
    if (made && !folder.force) throw refusal(EEXIST);
    if (!made) made = co_await add_folder(place.folder, place.name, folder.ownership, folder.force);
    if (!S_ISDIR(made->mode)) throw refusal(EEXIST);
    co_return co_await describe(path_, *made);
  }

  Task<model::VolumeEntry> change(std::string path, model::FileOwnership ownership) override {
    namespace flag = files::flag;
    begin("change", path);
    require_valid_ownership(ownership);
    const auto& [uid, gid, mode] = ownership;
    const files::Attributes found = found_at(co_await walk(LastLink::follow));
    const files::RequestHead head{
        .op = Op::change,
        .node = found.node,
        .flags = (uid ? flag::kUid : 0) | (gid ? flag::kGid : 0) | (mode ? flag::kMode : 0),
        .mode = mode.value_or(0),
        .uid = uid.value_or(0),
        .gid = gid.value_or(0)};
    const files::Reply changed = co_await demand(head);
    co_await sync(found.node);
    co_return co_await describe(path_, changed.head.attributes);
  }

 private:
  enum class LastLink : std::uint8_t { keep, follow };

  // Where a path ends.
  struct Place {
    bool has_folder = true;  // If not, the rest means nothing.
    files::NodeId folder = files::kRoot;
    std::string name;
    std::optional<files::Attributes> found;
  };

  struct Named {
    std::string name;
    files::Attributes attributes;
  };

  // A folder that is being listed.
  struct Level {
    files::NodeId node = 0;
    std::string path;
    std::string last_name;
    std::deque<Named> unread;
  };

  void begin(const char* action, const std::string& path) {
    if (path.empty() || path.size() >= PATH_MAX || path.find('\0') != std::string::npos)
      throw Error(ErrorKind::invalid, "`path` must have 1 to {} bytes, and no NUL", PATH_MAX - 1);
    action_ = action;
    path_ = (fs::path("/") / fs::path(path).relative_path()).lexically_normal();
    if (path_.size() > 1 && path_.ends_with('/')) path_.pop_back();
  }

  Error refusal(int cause) const {
    if (cause == ENOSPC) {
      return Error(ErrorKind::failed_precondition, "cannot {} {}: the volume is full", action_,
                   sys::quote(path_))
          .with("reason", "disk_full");
    }
    return {kind_of_refusal(cause), "cannot {} {}: {}", action_, sys::quote(path_),
            std::generic_category().message(cause == ESTALE ? ENOENT : cause)};
  }

  void require_success(int error) const {
    if (error != 0) throw refusal(error);
  }

  // A sandbox may remove anything at any time.
  static bool is_gone(int error) { return error == ENOENT || error == ESTALE; }

  files::Attributes found_at(const Place& place) const {
    if (!place.found) throw refusal(ENOENT);
    return *place.found;
  }

  Task<files::Reply> demand(files::RequestHead head, std::string_view name = {}, std::string_view data = {}) {
    const files::Reply reply = co_await visitor_.ask(head, name, data);
    require_success(reply.head.error);
    co_return reply;
  }

  Task<> sync(files::NodeId node) {
    const files::RequestHead head{.op = Op::sync, .node = node};
    const files::Reply reply = co_await visitor_.ask(head);
    if (!is_gone(reply.head.error)) require_success(reply.head.error);
  }

  Task<std::optional<files::Attributes>> look_up(files::NodeId folder, std::string_view name) {
    const files::RequestHead head{.op = name.empty() ? Op::stat : Op::look_up, .node = folder};
    const files::Reply reply = co_await visitor_.ask(head, name);
    if (is_gone(reply.head.error)) co_return std::nullopt;
    require_success(reply.head.error);
    co_return reply.head.attributes;
  }

  // Empty if the link has gone.
  Task<std::string> target_of(files::NodeId link) {
    const files::RequestHead head{.op = Op::read, .node = link, .count = PATH_MAX};
    const files::Reply reply = co_await visitor_.ask(head);
    if (!is_gone(reply.head.error)) require_success(reply.head.error);
    co_return std::string(reply.data.substr(0, PATH_MAX));
  }

  // Last first, so that a link's target is added at the end.
  static void add_names(std::vector<std::string>& names, std::string_view path) {
    const std::vector<std::string_view> parts = sys::split(path, '/');
    for (const std::string_view part : parts | std::views::reverse) {
      if (!part.empty() && part != ".") names.emplace_back(part);
    }
  }

  // With `new_folders`, it makes those that are missing on the way, for that owner.
  Task<Place> walk(LastLink last_link, const model::FileOwnership* new_folders = nullptr) {
    std::vector<files::NodeId> folders{files::kRoot};
    std::vector<std::string> names;
    add_names(names, path_);
    for (int links = 0; !names.empty();) {
      Place place{.folder = folders.back(), .name = std::move(names.back())};
      names.pop_back();
      if (place.name == "..") {
        if (folders.size() > 1) folders.pop_back();
        continue;
      }
      place.found = co_await look_up(place.folder, place.name);
      if (!place.found && !names.empty() && new_folders != nullptr) {
        const model::FileOwnership owner{new_folders->uid, new_folders->gid, std::nullopt};
        place.found = co_await add_folder(place.folder, place.name, owner, true);
      }
      const bool is_link = place.found && S_ISLNK(place.found->mode);
      if (is_link && (!names.empty() || last_link == LastLink::follow)) {
        if (++links > kMaxLinksFollowed) throw refusal(ELOOP);
        const std::string target = co_await target_of(place.found->node);
        if (target.empty()) throw refusal(ENOENT);
        if (target.starts_with('/')) folders.resize(1);
        add_names(names, target);
        continue;
      }
      place.has_folder = names.empty();
      if (names.empty() || !place.found) co_return place;
      if (!S_ISDIR(place.found->mode)) throw refusal(ENOTDIR);
      folders.push_back(place.found->node);
    }
    Place place{.folder = folders.back()};
    place.found = co_await look_up(place.folder, "");
    co_return place;
  }

  // With `may_exist`, it returns whatever another client has put there first.
  Task<files::Attributes> add_folder(files::NodeId parent, std::string name, model::FileOwnership ownership,
                                     bool may_exist) {
    files::RequestHead head = making_of(ownership, S_IFDIR);
    head.node = parent;
    const files::Reply reply = co_await visitor_.ask(head, name);
    if (reply.head.error == EEXIST && may_exist) {
      const std::optional<files::Attributes> other = co_await look_up(parent, name);
      if (other) co_return *other;
    }
    require_success(reply.head.error);
    co_await sync(reply.head.attributes.node);
    co_await sync(parent);
    co_return reply.head.attributes;
  }

  Task<model::VolumeEntry> describe(std::string path, files::Attributes file) {
    model::VolumeEntry entry{.info = {.path = sys::as_utf8(path),
                                      .file_type = model::FileType::other,
                                      .size_bytes = file.size,
                                      .mode = file.mode & ALLPERMS,
                                      .modified_at = clamped_time(file.modified),
                                      .owner_uid = file.uid,
                                      .owner_gid = file.gid,
                                      .link_count = file.links},
                             .accessed_at = clamped_time(file.accessed),
                             .changed_at = clamped_time(file.changed)};
    if (S_ISREG(file.mode)) entry.info.file_type = model::FileType::file;
    if (S_ISDIR(file.mode)) entry.info.file_type = model::FileType::directory;
    if (S_ISLNK(file.mode)) {
      entry.info.file_type = model::FileType::symlink;
      entry.info.symlink_target = sys::as_utf8(co_await target_of(file.node));
    }
    co_return entry;
  }

  Task<std::deque<Named>> names_after(files::NodeId folder, std::string name) {
    const files::RequestHead head{.op = Op::list, .node = folder, .count = kNamesAtOnce};
    const files::Reply reply = co_await visitor_.ask(head, name);
    if (!is_gone(reply.head.error)) require_success(reply.head.error);
    std::deque<Named> page;
    for (const files::Entry& entry : files::parse_entries(reply.data)) {
      if (page.size() < kNamesAtOnce) page.push_back({std::string(entry.name), entry.attributes});
    }
    co_return page;
  }

  Task<std::vector<model::VolumeEntry>> next_entries(std::size_t depth) {
    std::vector<model::VolumeEntry> entries;
    while (!levels_.empty() && entries.size() < kNamesAtOnce) {
      Level& level = levels_.back();
      if (level.unread.empty()) level.unread = co_await names_after(level.node, level.last_name);
      if (level.unread.empty()) {
        levels_.pop_back();
        continue;
      }
      const Named next = std::move(level.unread.front());
      level.unread.pop_front();
      level.last_name = next.name;
      const std::string path = level.path + "/" + next.name;
      entries.push_back(co_await describe(path, next.attributes));
      if (S_ISDIR(next.attributes.mode) && levels_.size() < depth)
        levels_.push_back({.node = next.attributes.node, .path = path});
    }
    co_return entries;
  }

  Task<std::string> next_bytes() {
    const auto count =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(reading_.size - offset_, kBytesAtOnce));
    if (count == 0) co_return "";
    const files::RequestHead head{.op = Op::read, .node = reading_.node, .offset = offset_, .count = count};
    const files::Reply reply = co_await demand(head);
    if (reply.data.empty() || reply.data.size() > count)
      throw Error(ErrorKind::unavailable, "{} was cut short while it was read", sys::quote(path_));
    offset_ += reply.data.size();
    co_return std::string(reply.data);
  }

  Task<> fill(files::NodeId node, const model::ByteSource& content) {
    files::RequestHead head{.op = Op::write, .node = node};
    for (std::string piece = co_await content(); !piece.empty(); piece = co_await content()) {
      for (std::string_view rest = piece; !rest.empty();) {
        const files::Reply reply = co_await demand(head, "", rest.substr(0, files::kMaxData));
        if (reply.head.count == 0 || reply.head.count > rest.size()) throw refusal(EIO);
        head.offset += reply.head.count;
        rest.remove_prefix(reply.head.count);
      }
    }
  }

  // Returns an errno, or zero.
  Task<int> unlink(files::NodeId folder, std::string name, files::Attributes file) {
    const files::RequestHead head{
        .op = Op::remove, .node = folder, .flags = S_ISDIR(file.mode) ? files::flag::kFolder : 0};
    const files::Reply reply = co_await visitor_.ask(head, name);
    co_return reply.head.error;
  }

  // It keeps only a number for each level, as a guest can nest folders without end.
  Task<> empty_folder(files::NodeId top) {
    const Deadline deadline = after(kRemovalPatience);
    for (std::vector<files::NodeId> folders{top}; !folders.empty();) {
      if (Clock::now() > deadline) throw refusal(ENOTEMPTY);
      const std::deque<Named> page = co_await names_after(folders.back(), "");
      if (page.empty()) folders.pop_back();
      for (const Named& inner : page) {
        const int error = co_await unlink(folders.back(), inner.name, inner.attributes);
        if (error == ENOTEMPTY) {
          folders.push_back(inner.attributes.node);
          break;
        }
        if (!is_gone(error)) require_success(error);
      }
    }
  }

  volume::Visitor visitor_;
  // Of the latest call.
  const char* action_ = "";
  std::string path_;
  std::vector<Level> levels_;
  files::Attributes reading_;
  std::uint64_t offset_ = 0;
};

}  // namespace

std::shared_ptr<model::VolumeFiles> files_through(volume::Visitor visitor) {
  return std::make_shared<VisitedVolume>(std::move(visitor));
}

}  // namespace paddock::node
