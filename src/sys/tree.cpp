#include "sys/tree.h"

#include <archive.h>
#include <archive_entry.h>
#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <climits>
#include <map>
#include <memory>

#include "sys/error.h"
#include "sys/files.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::sys {
namespace {

constexpr std::size_t kTreePiece = 256 * kKiB;
// libarchive keeps all of a sparse file's map in memory.
constexpr std::uint64_t kMaxHeaderInput = 8 * kMiB;

// The path is quoted only if there is an error.
template <class Result>
Result check_at(Result result, const char* action, std::string_view path) {
  if (result >= 0) return result;
  const int cause = errno;
  throw Error::system(cause, fmt::format("{} {}", action, quote(path)));
}

// A libarchive handle, whose callbacks must not throw through it.
class Tar {
 public:
  explicit Tar(archive* handle) : handle_(handle) {}
  Tar(const Tar&) = delete;
  Tar& operator=(const Tar&) = delete;
  ~Tar() {
    failure_ = std::make_exception_ptr(0);  // An archive that failed must not get a proper end.
    archive_free(handle_);
  }

  archive* get() const { return handle_; }

  template <class Work>
  la_ssize_t call_back(Work work) noexcept {
    try {
      if (!failure_) return static_cast<la_ssize_t>(work());
    } catch (...) {
      failure_ = std::current_exception();
    }
    return -1;
  }

  // A warning is about a name that is not in the locale's encoding, whose bytes are then kept.
  la_ssize_t check(la_ssize_t result) const {
    if (failure_) std::rethrow_exception(failure_);
    if (result >= 0 || result == ARCHIVE_WARN) return result;
    const char* text = archive_error_string(handle_);
    throw Error(ErrorKind::invalid, "the tar archive is not valid: {}",
                quote(text != nullptr ? text : "it is damaged"));
  }

 private:
  archive* handle_;
  std::exception_ptr failure_;
};

class Packer {
 public:
  Packer(const std::function<void(std::string_view)>& write, const Packing& how) : write_(write), how_(how) {
    archive_write_set_format_gnutar(tar_.get());
    archive_write_set_bytes_per_block(tar_.get(), kTreePiece);
    archive_write_set_bytes_in_last_block(tar_.get(), 512);
    const auto on_output = [](archive*, void* self, const void* data, std::size_t size) {
      auto& packer = *static_cast<Packer*>(self);
      return packer.tar_.call_back([&] {
        packer.write_({static_cast<const char*>(data), size});
        return size;
      });
    };
    tar_.check(archive_write_open(tar_.get(), this, nullptr, on_output, nullptr));
  }

  TreeTally run(const Fd& folder) {
    add(folder.get(), ".", ".", false);
    for (const auto& [path, content] : how_.additions) {
      struct stat status{};
      status.st_mode = S_IFREG | 0644;
      status.st_size = static_cast<off_t>(content.size());
      write_header(AT_FDCWD, "", "./" + path, status);
      write_data(content);
    }
    tar_.check(archive_write_close(tar_.get()));
    return tally_;
  }

 private:
  void add(int folder, const char* name, const std::string& path, bool looks_regular) {
    if (path.size() >= PATH_MAX) throw Error(ErrorKind::invalid, "the path {} is too long", quote(path));
    const Pick pick = how_.pick && path != "." ? how_.pick(std::string_view(path).substr(2)) : Pick::take;
    if (pick == Pick::leave || (pick == Pick::look_inside && looks_regular)) return;
    struct stat status{};
    Fd file;
    if (!looks_regular && ::fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0) {
      if (errno == ENOENT) return;  // It has gone meanwhile.
      check_at(-1, "examine", path);
    }
    if (pick == Pick::look_inside && !S_ISDIR(status.st_mode)) return;
    if (looks_regular || S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) {
      file = Fd(::openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
      if (!file && errno == ENOENT) return;
      check_at(::fstat(check_at(file.get(), "open", path), &status), "examine", path);
    } else if (!S_ISLNK(status.st_mode) && !S_ISFIFO(status.st_mode)) {
      return;
    }
    if (pick == Pick::look_inside) {
      undecided_.emplace_back(path, status);
      add_children(file, path);
      if (!undecided_.empty()) undecided_.pop_back();
      return;
    }
    for (const auto& [above, its_status] : std::exchange(undecided_, {}))
      write_header(AT_FDCWD, "", above, its_status);
    const std::uint64_t size = write_header(folder, name, path, status);
    write_content(file, size, path);
    if (S_ISDIR(status.st_mode)) {
      add_children(file, path);
    } else {
      ++tally_.files;
    }
  }

  // Returns how much content follows.
  std::uint64_t write_header(int folder, const char* name, const std::string& path,
                             const struct stat& status) {
    archive_entry* entry = archive_entry_clear(entry_.get());
    archive_entry_copy_pathname(entry, path.c_str());
    archive_entry_set_mode(entry, status.st_mode);
    archive_entry_set_mtime(entry, status.st_mtime, 0);
    std::int64_t size = S_ISREG(status.st_mode) ? status.st_size : 0;
    std::string leads_to;
    if (S_ISLNK(status.st_mode)) {
      std::array<char, PATH_MAX> target{};
      check_at(::readlinkat(folder, name, target.data(), target.size() - 1), "read the link", path);
      archive_entry_copy_symlink(entry, target.data());
      leads_to = target.data();
    } else if (S_ISREG(status.st_mode) && status.st_nlink > 1) {
      const auto [first, is_first] = linked_.try_emplace({status.st_dev, status.st_ino}, path);
      if (!is_first) {
        leads_to = first->second;
        archive_entry_copy_hardlink(entry, leads_to.c_str());
        size = 0;
      }
    }
    if (how_.describe)
      how_.describe(fmt::format("{1}{0}{2}{0}{3:o} {4}{0}", '\0', path, leads_to, status.st_mode, size));
    archive_entry_set_size(entry, size);
    tar_.check(archive_write_header(tar_.get(), entry));
    return size;
  }

  void write_content(const Fd& file, std::uint64_t size, const std::string& path) {
    for (tally_.bytes += size; size > 0;) {
      const std::size_t count =
          check_at(::read(file.get(), buffer_.data(), std::min(size, kTreePiece)), "read", path);
      if (count == 0) throw Error(ErrorKind::conflict, "{} became shorter while it was read", quote(path));
      write_data({buffer_.data(), count});
      size -= count;
    }
  }

  void write_data(std::string_view bytes) {
    if (how_.describe) how_.describe(bytes);
    tar_.check(archive_write_data(tar_.get(), bytes.data(), bytes.size()));
  }

  void add_children(const Fd& folder, const std::string& path) {
    std::vector<std::pair<std::string, bool>> children;
    while (const std::size_t size =
               check_at(::getdents64(folder.get(), buffer_.data(), buffer_.size()), "list", path)) {
      for (std::size_t at = 0; at < size;) {
        const auto* child = reinterpret_cast<const dirent64*>(&buffer_[at]);
        const std::string_view name = child->d_name;
        if (name != "." && name != "..") children.emplace_back(name, child->d_type == DT_REG);
        at += child->d_reclen;
      }
    }
    std::ranges::sort(children);
    for (const auto& [name, looks_regular] : children)
      add(folder.get(), name.c_str(), std::string(path).append("/").append(name), looks_regular);
  }

  const std::function<void(std::string_view)>& write_;
  const Packing& how_;
  Tar tar_{archive_write_new()};
  std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry_{archive_entry_new(), archive_entry_free};
  std::string buffer_ = std::string(kTreePiece, '\0');
  std::map<std::pair<dev_t, ino_t>, std::string> linked_;
  std::vector<std::pair<std::string, struct stat>>
      undecided_;  // The folders around this place with no header yet.
  TreeTally tally_;
};

// An entry's folder, relative to the root, and its name there. The root's own name is empty.
struct TreePlace {
  explicit TreePlace(const char* stored) : path(stored != nullptr ? stored : "") {
    if (path.size() >= PATH_MAX) throw Error(ErrorKind::invalid, "the path {} is too long", quote(path));
    for (const std::string_view part : split(path, '/')) {
      if (part == ".." || path.starts_with('/'))
        throw Error(ErrorKind::invalid, "the archive's entry {} leads out of its folder", quote(path));
      if (part.empty() || part == ".") continue;
      if (!name.empty()) folder.append("/").append(name);
      name = part;
    }
    path = name.empty() ? folder : folder + "/" + name;
  }

  std::string path;
  std::string folder = ".";
  std::string name;
};

class Unpacker {
 public:
  Unpacker(const Fd& root, const std::function<std::string()>& read, Unpacking how)
      : root_(root), read_(read), how_(how), umask_(::umask(022)) {
    ::umask(umask_);
    archive_read_support_format_tar(tar_.get());
    if (how.may_be_gzipped) archive_read_support_filter_gzip(tar_.get());
    const auto on_input = [](archive*, void* self, const void** data) {
      auto& unpacker = *static_cast<Unpacker*>(self);
      return unpacker.tar_.call_back([&] {
        if (unpacker.header_input_ > kMaxHeaderInput)
          throw Error(ErrorKind::invalid, "the tar archive is not valid: a header is too long");
        unpacker.input_ = unpacker.read_();
        if (unpacker.header_input_) *unpacker.header_input_ += unpacker.input_.size();
        *data = unpacker.input_.data();
        return unpacker.input_.size();
      });
    };
    tar_.check(archive_read_open(tar_.get(), this, nullptr, on_input, nullptr));
  }

  TreeTally run() {
    while (archive_entry* entry = next_entry()) add(entry);
    finish_folders_beside("");
    return tally_;
  }

 private:
  struct Attributes {
    mode_t mode;
    std::array<timespec, 2> times;
  };

  archive_entry* next_entry() {
    archive_entry* entry = nullptr;
    header_input_ = 0;
    const bool has_ended = tar_.check(archive_read_next_header(tar_.get(), &entry)) == ARCHIVE_EOF;
    header_input_.reset();
    return has_ended ? nullptr : entry;
  }

  void add(archive_entry* entry) {
    const TreePlace place(archive_entry_pathname(entry));
    const Attributes attributes{archive_entry_perm(entry) & (how_.keeps_set_id_bits ? 07777U : 01777U),
                                {{{0, UTIME_OMIT}, {archive_entry_mtime(entry), 0}}}};
    finish_folders_beside(place.folder);
    const char* other_name = archive_entry_hardlink(entry);
    if (other_name == nullptr && archive_entry_filetype(entry) == AE_IFDIR) {
      add_folder(place, attributes);
      return;
    }
    if (place.name.empty()) throw Error(ErrorKind::invalid, "the archive has a file with no name");
    const int folder = enter(place.folder);
    ++tally_.files;
    if (other_name != nullptr) {
      const TreePlace other(other_name);
      const Fd other_folder(check_at(open_beneath(other.folder, O_PATH), "find", other.path));
      put(place, [&](const char* name) {
        return ::linkat(other_folder.get(), other.name.c_str(), folder, name, 0);
      });
    } else if (archive_entry_filetype(entry) == AE_IFREG) {
      Fd file;
      const auto create = [&](const char* name) {
        file = Fd(::openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, attributes.mode & 0777));
        return file.get();
      };
      put(place, create, [&] { fill(file, archive_entry_size(entry), attributes, place.path); });
    } else if (const char* target = archive_entry_symlink(entry)) {
      put(place, [&](const char* name) { return ::symlinkat(target, folder, name); });
    } else if (archive_entry_filetype(entry) == AE_IFIFO) {
      put(place, [&](const char* name) { return ::mkfifoat(folder, name, attributes.mode & 0777); });
    } else {
      throw Error(ErrorKind::invalid, "the archive's entry {} is not a file, folder or link",
                  quote(place.path));
    }
  }

  // Nothing that exists is ever written to: it may be a link to anywhere.
  void put(const TreePlace& place, const std::function<int(const char*)>& create,
           const std::function<void()>& complete = {}) {
    std::string name = place.name;
    int result = create(name.c_str());
    if (result < 0 && errno == EEXIST)
      result = create(name.assign(kDraftPrefix).append(random_hex(8)).c_str());
    check_at(result, "create", place.path);
    try {
      if (complete) complete();
      if (name == place.name) return;
      check_at(::renameat(entered_.get(), name.c_str(), entered_.get(), place.name.c_str()), "replace",
               place.path);
    } catch (...) {
      ::unlinkat(entered_.get(), name.c_str(), 0);
      throw;
    }
    // Renaming does nothing if both are names of one file.
    if (!complete) ::unlinkat(entered_.get(), name.c_str(), 0);
  }

  void fill(const Fd& file, std::int64_t size, const Attributes& attributes, const std::string& path) {
    const void* data = nullptr;
    std::size_t count = 0;
    la_int64_t end = 0;
    for (la_int64_t at = 0;
         tar_.check(archive_read_data_block(tar_.get(), &data, &count, &at)) != ARCHIVE_EOF;) {
      if (at != end) check_at(::lseek(file.get(), at, SEEK_SET), "write to", path);
      for (std::string_view rest(static_cast<const char*>(data), count); !rest.empty();)
        rest.remove_prefix(check_at(::write(file.get(), rest.data(), rest.size()), "write to", path));
      end = at + static_cast<la_int64_t>(count);
      tally_.bytes += count;
    }
    if (end < size) check_at(::ftruncate(file.get(), size), "extend", path);
    apply(file, attributes, attributes.mode & 0777 & ~umask_, path);
  }

  static void apply(const Fd& file, const Attributes& attributes, mode_t mode_now, const std::string& path) {
    if (mode_now != attributes.mode) check_at(::fchmod(file.get(), attributes.mode), "set the mode of", path);
    check_at(::futimens(file.get(), attributes.times.data()), "set the time of", path);
  }

  void add_folder(const TreePlace& place, const Attributes& attributes) {
    bool is_new = std::exchange(how_.folder_is_new, false) && place.name.empty();
    if (!place.name.empty()) {
      is_new = ::mkdirat(enter(place.folder), place.name.c_str(), (attributes.mode | 0700) & 0777) == 0;
      if (!is_new && errno != EEXIST) check_at(-1, "create", place.path);
      if (!is_new) enter(place.path);
    }
    if (is_new) unfinished_.emplace_back(place.path, attributes);
  }

  // A folder gets its mode last, as that may forbid filling it.
  void finish_folders_beside(const std::string& folder) {
    while (!unfinished_.empty()) {
      const auto& [path, attributes] = unfinished_.back();
      if (folder.starts_with(path) && (folder.size() == path.size() || folder[path.size()] == '/')) return;
      apply(Fd(check_at(open_beneath(path, O_RDONLY), "open", path)), attributes, ~mode_t{0}, path);
      unfinished_.pop_back();
    }
  }

  int open_beneath(const std::string& folder, std::uint64_t flags) const {
    const open_how how{.flags = flags | O_DIRECTORY | O_CLOEXEC,
                       .mode = 0,
                       .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS};
    int opened = -1;
    // A rename anywhere on the machine makes the kernel give up on a link with "..".
    for (int tries = 0; tries == 0 || (opened < 0 && errno == EAGAIN && tries < 100); ++tries)
      opened = static_cast<int>(::syscall(SYS_openat2, root_.get(), folder.c_str(), &how, sizeof how));
    if (opened < 0 && errno == EXDEV)
      throw Error(ErrorKind::invalid, "the archive's path {} leads out of its folder, through a link",
                  quote(folder));
    return opened;
  }

  // Makes what is missing.
  int enter(const std::string& folder) {
    if (entered_ && entered_path_ == folder) return entered_.get();
    Fd opened(open_beneath(folder, O_PATH));
    if (const std::size_t slash = folder.rfind('/');
        !opened && errno == ENOENT && slash != std::string::npos) {
      check_at(::mkdirat(enter(folder.substr(0, slash)), &folder[slash + 1], 0755), "create", folder);
      opened = Fd(open_beneath(folder, O_PATH));
    }
    check_at(opened.get(), "enter", folder);
    entered_path_ = folder;
    entered_ = std::move(opened);
    return entered_.get();
  }

  const Fd& root_;
  const std::function<std::string()>& read_;
  Unpacking how_;
  mode_t umask_;
  std::string input_;
  std::optional<std::uint64_t> header_input_;  // While one is being read.
  Tar tar_{archive_read_new()};
  Fd entered_;
  std::string entered_path_;
  std::vector<std::pair<std::string, Attributes>> unfinished_;
  TreeTally tally_;
};

}  // namespace

TreeTally pack_tree(const Fd& folder, const std::function<void(std::string_view)>& write,
                    const Packing& how) {
  return Packer(write, how).run(folder);
}

TreeTally unpack_tree(const Fd& folder, const std::function<std::string()>& read, Unpacking how) {
  return Unpacker(folder, read, how).run();
}

}  // namespace paddock::sys
