#include "guest/volume_fuse.h"

#define FUSE_USE_VERSION 34
#include <fcntl.h>
#include <fuse3/fuse_lowlevel.h>
#include <sys/epoll.h>

#include <array>
#include <cstdio>

#include "link/bytes.h"
#include "sys/error.h"

namespace paddock::guest {
namespace {

using files::Op;

// How long the kernel may go on believing a name or a file's attributes.
constexpr double kCacheSeconds = 1;
constexpr std::uint64_t kVolumeBlock = 4096;
constexpr std::size_t kDots = 2;

timespec timespec_of(files::Timestamp time) { return {time.seconds, time.nanoseconds}; }

struct stat stat_of(const files::Attributes& attributes) {
  struct stat status{};
  status.st_ino = attributes.node;
  status.st_mode = attributes.mode;
  status.st_nlink = S_ISDIR(attributes.mode) ? 1 : attributes.links;  // To `find`, 1 means "not counted".
  status.st_uid = attributes.uid;
  status.st_gid = attributes.gid;
  status.st_size = static_cast<off_t>(attributes.size);
  status.st_blksize = 128 * kKiB;  // Programs size their buffers by it.
  status.st_blocks = static_cast<blkcnt_t>((attributes.size + kVolumeBlock - 1) / kVolumeBlock * 8);
  status.st_atim = timespec_of(attributes.accessed);
  status.st_mtim = timespec_of(attributes.modified);
  status.st_ctim = timespec_of(attributes.changed);
  return status;
}

fuse_entry_param entry_of(const files::Attributes& attributes) {
  return {.ino = attributes.node,
          .attr = stat_of(attributes),
          .attr_timeout = kCacheSeconds,
          .entry_timeout = kCacheSeconds};
}

files::Timestamp new_time(timespec time, bool is_set, bool is_now) {
  if (is_now) return {0, UTIME_NOW};
  return is_set ? files::Timestamp{time.tv_sec, time.tv_nsec} : files::Timestamp{0, UTIME_OMIT};
}

}  // namespace

struct VolumeFuse::Operations {
  static VolumeFuse& of(fuse_req_t call) { return *static_cast<VolumeFuse*>(fuse_req_userdata(call)); }

  // Passes on an error by itself.
  template <class Succeed>
  static void ask(fuse_req_t call, const files::Request& request, Succeed succeed) {
    of(call).client_.ask(request, [call, succeed](const files::Reply& reply) {
      if (reply.head.error == 0) return succeed(call, reply);
      fuse_reply_err(call, reply.head.error);
    });
  }

  static Known& note(fuse_req_t call, const files::Attributes& attributes) {
    Known& known =
        of(call).known_.try_emplace(attributes.node, Known{.version = attributes.version}).first->second;
    if (std::exchange(known.version, attributes.version) != attributes.version) known.has_changed = true;
    return known;
  }

  static void reply_done(fuse_req_t call, const files::Reply& /*reply*/) { fuse_reply_err(call, 0); }

  static void reply_entry(fuse_req_t call, const files::Reply& reply) {
    ++note(call, reply.head.attributes).lookups;
    const fuse_entry_param entry = entry_of(reply.head.attributes);
    fuse_reply_entry(call, &entry);
  }

  static void reply_attributes(fuse_req_t call, const files::Reply& reply) {
    note(call, reply.head.attributes);
    const struct stat status = stat_of(reply.head.attributes);
    fuse_reply_attr(call, &status, kCacheSeconds);
  }

  static void init(void* /*mount*/, fuse_conn_info* connection) {
    connection->max_write = files::kMaxData;
    // The kernel then truncates and clears setuid bits by requests of their own.
    connection->want &= ~(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_HANDLE_KILLPRIV);
  }

  static void look_up(fuse_req_t call, fuse_ino_t folder, const char* name) {
    ask(call, {{.op = Op::look_up, .node = folder}, name}, reply_entry);
  }

  static void forget(fuse_req_t call, fuse_ino_t node, std::uint64_t lookups) {
    auto& known = of(call).known_;
    if (const auto found = known.find(node); found != known.end()) {
      found->second.lookups -= std::min(lookups, found->second.lookups);
      if (found->second.lookups == 0) known.erase(found);
    }
    fuse_reply_none(call);
  }

  static void get_attributes(fuse_req_t call, fuse_ino_t node, fuse_file_info* /*file*/) {
    ask(call, {{.op = Op::stat, .node = node}}, reply_attributes);
  }

  static void set_attributes(fuse_req_t call, fuse_ino_t node, struct stat* to, int chosen,
                             fuse_file_info* /*file*/) {
    namespace flag = files::flag;
    const auto has = [chosen](int part) { return (chosen & part) != 0; };
    files::RequestHead head{
        .op = Op::change,
        .node = node,
        .offset = static_cast<std::uint64_t>(to->st_size),
        .mode = to->st_mode,
        .uid = to->st_uid,
        .gid = to->st_gid,
        .accessed = new_time(to->st_atim, has(FUSE_SET_ATTR_ATIME), has(FUSE_SET_ATTR_ATIME_NOW)),
        .modified = new_time(to->st_mtim, has(FUSE_SET_ATTR_MTIME), has(FUSE_SET_ATTR_MTIME_NOW))};
    if (has(FUSE_SET_ATTR_MODE)) head.flags |= flag::kMode;
    if (has(FUSE_SET_ATTR_UID)) head.flags |= flag::kUid;
    if (has(FUSE_SET_ATTR_GID)) head.flags |= flag::kGid;
    if (has(FUSE_SET_ATTR_SIZE)) head.flags |= flag::kSize;
    if (has(FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME)) head.flags |= flag::kTimes;
    ask(call, {head}, reply_attributes);
  }

  static files::RequestHead making(fuse_req_t call, fuse_ino_t folder, mode_t mode) {
    const fuse_ctx* caller = fuse_req_ctx(call);
    return {.op = Op::make, .node = folder, .mode = mode, .uid = caller->uid, .gid = caller->gid};
  }

  static void make_node(fuse_req_t call, fuse_ino_t folder, const char* name, mode_t mode, dev_t /*device*/) {
    ask(call, {making(call, folder, mode), name}, reply_entry);
  }

  static void make_folder(fuse_req_t call, fuse_ino_t folder, const char* name, mode_t mode) {
    ask(call, {making(call, folder, S_IFDIR | mode), name}, reply_entry);
  }

  static void make_symlink(fuse_req_t call, const char* target, fuse_ino_t folder, const char* name) {
    ask(call, {making(call, folder, S_IFLNK | ACCESSPERMS), name, target}, reply_entry);
  }

  static void read_symlink(fuse_req_t call, fuse_ino_t node) {
    ask(call, {{.op = Op::read, .node = node, .count = PATH_MAX}},
        [](fuse_req_t asked, const files::Reply& reply) {
          fuse_reply_readlink(asked, std::string(reply.data).c_str());
        });
  }

  static void make_link(fuse_req_t call, fuse_ino_t node, fuse_ino_t folder, const char* name) {
    ask(call, {{.op = Op::link, .node = node, .other = folder}, name}, reply_entry);
  }

  static void remove_file(fuse_req_t call, fuse_ino_t folder, const char* name) {
    ask(call, {{.op = Op::remove, .node = folder}, name}, reply_done);
  }

  static void remove_folder(fuse_req_t call, fuse_ino_t folder, const char* name) {
    ask(call, {{.op = Op::remove, .node = folder, .flags = files::flag::kFolder}, name}, reply_done);
  }

  static void rename(fuse_req_t call, fuse_ino_t from, const char* name, fuse_ino_t to, const char* new_name,
                     unsigned how) {
    if ((how & RENAME_WHITEOUT) != 0) return static_cast<void>(fuse_reply_err(call, EINVAL));
    files::RequestHead head{.op = Op::rename, .node = from, .other = to};
    if ((how & RENAME_NOREPLACE) != 0) head.flags |= files::flag::kNoReplace;
    if ((how & RENAME_EXCHANGE) != 0) head.flags |= files::flag::kExchange;
    ask(call, {head, name, new_name}, reply_done);
  }

  static fuse_file_info opened_as(const fuse_file_info& asked) {
    fuse_file_info file{};
    // A close has to wait only for pages that were written through a mapping.
    file.noflush = (asked.flags & O_ACCMODE) == O_RDWR ? 0 : 1;
    // Only the server knows where an append lands, so it must not go into the cache, nor be split at a page.
    file.direct_io = (asked.flags & O_APPEND) != 0 ? 1 : 0;
    return file;
  }

  static void create(fuse_req_t call, fuse_ino_t folder, const char* name, mode_t mode,
                     fuse_file_info* asked) {
    files::RequestHead head = making(call, folder, mode);
    head.flags = files::flag::kOpen;
    const bool is_exclusive = (asked->flags & O_EXCL) != 0;
    of(call).client_.ask(
        {head, name}, [call, is_exclusive, file = opened_as(*asked)](const files::Reply& reply) {
          // Another sandbox was first. The kernel starts again, and then checks that file's permissions.
          const int error = reply.head.error == EEXIST && !is_exclusive ? ESTALE : reply.head.error;
          if (error != 0) return static_cast<void>(fuse_reply_err(call, error));
          VolumeClient& client = of(call).client_;
          ++note(call, reply.head.attributes).lookups;
          const fuse_entry_param entry = entry_of(reply.head.attributes);
          client.note_open(entry.ino);
          if (fuse_reply_create(call, &entry, &file) != 0) client.note_close(entry.ino);
        });
  }

  // Whatever was written before this is seen after it.
  static void open(fuse_req_t call, fuse_ino_t node, fuse_file_info* asked) {
    VolumeFuse& mount = of(call);
    mount.client_.note_open(node);
    auto finish = [&mount, call, node, file = opened_as(*asked)](const files::Reply& reply) mutable {
      if (reply.head.error != 0) {
        fuse_reply_err(call, reply.head.error);
        mount.client_.note_close(node);
        return;
      }
      const bool has_changed = std::exchange(note(call, reply.head.attributes).has_changed, false);
      // The attributes alone: dropping pages here could wait for a read that only we can answer.
      if (has_changed) fuse_lowlevel_notify_inval_inode(mount.session_.get(), node, -1, 0);
      file.keep_cache = has_changed ? 0 : 1;
      if (fuse_reply_open(call, &file) != 0) mount.client_.note_close(node);
    };
    mount.client_.ask({{.op = Op::open, .node = node}}, finish);
  }

  static void release(fuse_req_t call, fuse_ino_t node, fuse_file_info* /*file*/) {
    of(call).client_.note_close(node);
    fuse_reply_err(call, 0);
  }

  static void read(fuse_req_t call, fuse_ino_t node, std::size_t size, off_t offset,
                   fuse_file_info* /*file*/) {
    const files::RequestHead head{.op = Op::read,
                                  .node = node,
                                  .offset = static_cast<std::uint64_t>(offset),
                                  .count = static_cast<std::uint32_t>(size)};
    ask(call, {head}, [](fuse_req_t asked, const files::Reply& reply) {
      fuse_reply_buf(asked, reply.data.data(), reply.data.size());
    });
  }

  static void write(fuse_req_t call, fuse_ino_t node, const char* data, std::size_t size, off_t offset,
                    fuse_file_info* file) {
    VolumeFuse& mount = of(call);
    const std::size_t write_backs = file->writepage;
    const Op op = (file->flags & O_APPEND) != 0 && write_backs == 0 ? Op::append : Op::write;
    mount.write_backs_ += write_backs;
    const files::RequestHead head{.op = op, .node = node, .offset = static_cast<std::uint64_t>(offset)};
    mount.client_.ask({head, "", {data, size}}, [&mount, call, write_backs](const files::Reply& reply) {
      mount.write_backs_ -= write_backs;
      if (reply.head.error != 0) return static_cast<void>(fuse_reply_err(call, reply.head.error));
      fuse_reply_write(call, reply.head.count);
    });
  }

  static void sync(fuse_req_t call, fuse_ino_t node, int /*data_only*/, fuse_file_info* /*file*/) {
    ask(call, {{.op = Op::sync, .node = node}}, reply_done);
  }

  static void open_folder(fuse_req_t call, fuse_ino_t /*node*/, fuse_file_info* file) {
    file->fh = ++of(call).last_listing_;
    fuse_reply_open(call, file);
  }

  static void release_folder(fuse_req_t call, fuse_ino_t /*node*/, fuse_file_info* file) {
    of(call).listings_.erase(file->fh);
    fuse_reply_err(call, 0);
  }

  // One answer's worth of a listing, in which `.` and `..` have the first two places.
  struct Page {
    std::uint64_t listing;
    files::NodeId folder;
    std::size_t place;
    std::size_t size;
    bool with_attributes;

    std::uint32_t most_entries() const {
      return static_cast<std::uint32_t>(size / (with_attributes ? 160 : 32));
    }

    // False if it does not fit.
    bool add(fuse_req_t call, std::string& buffer, const std::string& name, const fuse_entry_param& entry) {
      const auto put = [&](char* into, std::size_t room) {
        const auto next = static_cast<off_t>(place + 1);
        return with_attributes ? fuse_add_direntry_plus(call, into, room, name.c_str(), &entry, next)
                               : fuse_add_direntry(call, into, room, name.c_str(), &entry.attr, next);
      };
      const std::size_t used = buffer.size();
      const std::size_t length = put(nullptr, 0);
      if (used + length > size) return false;
      buffer.resize(used + length);
      put(&buffer[used], length);
      ++place;
      return true;
    }
  };

  static void reply_page(fuse_req_t call, Page page, const files::Reply& reply) {
    std::string buffer;
    for (const std::size_t dot : {0, 1}) {
      fuse_entry_param entry{};
      entry.attr.st_ino = dot == 0 ? page.folder : reply.head.count;
      entry.attr.st_mode = S_IFDIR;
      if (page.place == dot) page.add(call, buffer, std::string(dot + 1, '.'), entry);
    }
    Listing& listing = of(call).listings_[page.listing];
    const std::vector<files::Entry> entries = files::parse_entries(reply.data);
    bool is_last = entries.size() < std::min<std::size_t>(page.most_entries(), files::kMaxListed);
    for (const auto& [attributes, name] : entries) {
      const std::size_t index = page.place - kDots;
      if (!page.add(call, buffer, std::string(name), entry_of(attributes))) {
        is_last = false;
        break;
      }
      if (page.with_attributes) ++note(call, attributes).lookups;
      listing.names.resize(std::max(listing.names.size(), index + 1));
      listing.names[index] = name;
    }
    listing.end = is_last ? std::optional(page.place) : std::nullopt;
    fuse_reply_buf(call, buffer.data(), buffer.size());
  }

  template <bool WithAttributes>
  static void list(fuse_req_t call, fuse_ino_t node, std::size_t size, off_t offset, fuse_file_info* file) {
    const Page page{file->fh, node, static_cast<std::size_t>(offset), size, WithAttributes};
    const Listing& listing = of(call).listings_[page.listing];
    if (page.place == listing.end || page.place > listing.names.size() + kDots)
      return static_cast<void>(fuse_reply_buf(call, nullptr, 0));
    const std::string last = page.place > kDots ? listing.names[page.place - kDots - 1] : "";
    ask(call, {{.op = Op::list, .node = node, .count = page.most_entries()}, last},
        [page](fuse_req_t asked, const files::Reply& reply) { reply_page(asked, page, reply); });
  }

  static void measure(fuse_req_t call, fuse_ino_t /*node*/) {
    ask(call, {{.op = Op::measure}}, [](fuse_req_t asked, const files::Reply& reply) {
      if (reply.data.size() != sizeof(files::Space)) return static_cast<void>(fuse_reply_err(asked, EIO));
      const auto space = link::number_at<files::Space>(reply.data, 0);
      struct statvfs status{};
      status.f_bsize = status.f_frsize = kVolumeBlock;
      status.f_blocks = space.bytes / kVolumeBlock;
      status.f_bfree = status.f_bavail =
          (space.bytes - std::min(space.used_bytes, space.bytes)) / kVolumeBlock;
      status.f_files = space.names;
      status.f_ffree = status.f_favail = space.names - space.used_names;
      status.f_namemax = files::kMaxName;
      fuse_reply_statfs(asked, &status);
    });
  }

  static fuse_session* new_session(VolumeFuse& mount) {
    static constexpr fuse_lowlevel_ops kTable{.init = init,
                                              .lookup = look_up,
                                              .forget = forget,
                                              .getattr = get_attributes,
                                              .setattr = set_attributes,
                                              .readlink = read_symlink,
                                              .mknod = make_node,
                                              .mkdir = make_folder,
                                              .unlink = remove_file,
                                              .rmdir = remove_folder,
                                              .symlink = make_symlink,
                                              .rename = rename,
                                              .link = make_link,
                                              .open = open,
                                              .read = read,
                                              .write = write,
                                              .release = release,
                                              .fsync = sync,
                                              .opendir = open_folder,
                                              .readdir = list<false>,
                                              .releasedir = release_folder,
                                              .fsyncdir = sync,
                                              .statfs = measure,
                                              .create = create,
                                              .readdirplus = list<true>};
    std::string program = "paddock-guest";
    std::array<char*, 2> argv{program.data(), nullptr};
    fuse_args arguments{.argc = 1, .argv = argv.data(), .allocated = 0};
    fuse_session* session = fuse_session_new(&arguments, &kTable, sizeof kTable, &mount);
    fuse_opt_free_args(&arguments);
    if (session == nullptr) throw Error(ErrorKind::internal, "cannot start a FUSE session");
    return session;
  }
};

VolumeFuse::VolumeFuse(Poller& poller, sys::Fd device)
    : session_(Operations::new_session(*this), fuse_session_destroy),
      client_(poller),
      device_(poller, std::move(device), EPOLLIN, [this] { take_request(); }) {
  // Given such a name, libfuse mounts nothing, and owns the descriptor.
  const int copy = sys::check(::fcntl(device_.fd(), F_DUPFD_CLOEXEC, 0), "copy a descriptor");
  fuse_session_mount(session_.get(), fmt::format("/dev/fd/{}", copy).c_str());
  take_request();  // The handshake.
}

VolumeFuse::~VolumeFuse() { client_.fail_all(ENOTCONN); }

bool VolumeFuse::take_request() {
  alignas(std::uint64_t) static std::array<char, files::kMaxData + 4 * kKiB> buffer;
  const ssize_t size = ::read(device_.fd(), buffer.data(), buffer.size());
  if (size < 0 && errno == ENODEV) {
    is_mounted_ = false;
    device_.set_enabled(false);
  }
  if (size <= 0) return false;
  const fuse_buf request{.size = static_cast<std::size_t>(size), .mem = buffer.data()};
  fuse_session_process_buf(session_.get(), &request);
  return true;
}

bool VolumeFuse::is_writing_back() {
  for (int taken = 0; taken < 1024 && take_request();) ++taken;
  return write_backs_ > 0;
}

}  // namespace paddock::guest
