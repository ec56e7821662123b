#include "volume/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <memory>

#include "sys/ids.h"
#include "sys/json.h"
#include "sys/workers.h"

namespace paddock::volume {
namespace {

constexpr const char* kManifestFile = "volume.json";
constexpr int kFormatVersion = 1;

struct Manifest {
  int version = 0;
  std::uint64_t size_bytes = 0;
};
BOOST_DESCRIBE_STRUCT(Manifest, (), (version, size_bytes))

// Moves the folders in `name` up into `top`, so that no depth costs stack or descriptors.
void dissolve(const sys::Fd& top, const std::string& name) {
  if (::unlinkat(top.get(), name.c_str(), 0) == 0) return;
  const sys::Fd folder = open_beneath(top, name, O_RDONLY | O_DIRECTORY);
  sys::check(folder.get(), "open a folder of a volume");
  for (const std::string& inner : names_in(folder)) {
    sys::throw_if_cancelled();
    if (::unlinkat(folder.get(), inner.c_str(), 0) == 0) continue;
    sys::check(::renameat(folder.get(), inner.c_str(), top.get(), sys::random_hex(16).c_str()),
               "remove a file of a volume");
  }
  sys::check(::unlinkat(top.get(), name.c_str(), AT_REMOVEDIR), "remove a folder of a volume");
}

}  // namespace

sys::Fd open_beneath(const sys::Fd& folder, const std::string& name, int flags) {
  const open_how how{.flags = static_cast<std::uint64_t>(flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY),
                     .mode = (flags & O_CREAT) != 0 ? 0600U : 0U,
                     .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
  return sys::Fd(static_cast<int>(::syscall(SYS_openat2, folder.get(), name.c_str(), &how, sizeof how)));
}

std::vector<std::string> names_in(const sys::Fd& folder) {
  sys::Fd own = open_beneath(folder, ".", O_RDONLY | O_DIRECTORY);
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(own ? ::fdopendir(own.get()) : nullptr, ::closedir);
  if (!stream) throw Error::system(errno, "list a folder of a volume");
  own.release();
  std::vector<std::string> names;
  for (errno = 0; const dirent* entry = ::readdir(stream.get()); errno = 0) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) throw Error::system(errno, "list a folder of a volume");
  return names;
}

void Folder::make(std::uint64_t size_bytes) const {
  sys::make_private_directory(path.parent_path());
  sys::make_private_directory(path);
  sys::make_private_directory(data());
  if (::setxattr(path.c_str(), kLabelAttribute, "", 0, 0) != 0 && errno == ENOTSUP) {
    throw Error(ErrorKind::failed_precondition,
                "the filesystem of {} has no extended attributes, in which volumes keep owners and modes",
                path.parent_path().native());
  }
  sys::replace_file(path / kManifestFile, sys::encode(Manifest{kFormatVersion, size_bytes}));
  sys::sync_path(path.parent_path());
  sys::sync_path(path.parent_path().parent_path());
}

std::uint64_t Folder::size_bytes() const {
  const auto manifest = sys::decode<Manifest>(sys::read_file(path / kManifestFile));
  if (manifest.version == kFormatVersion) return manifest.size_bytes;
  throw Error(ErrorKind::failed_precondition,
              "{} has version {}, and this Paddock knows only {} (upgrade Paddock)", path.native(),
              manifest.version, kFormatVersion);
}

std::uint64_t Folder::used_bytes() const {
  const sys::Fd folder(::open(data().c_str(), O_PATH | O_CLOEXEC));
  const sys::Fd file = open_beneath(folder, kUsageFile, O_RDONLY);
  std::uint64_t used = 0;
  return ::pread(file.get(), &used, sizeof used, 0) == sizeof used ? used : 0;
}

bool Folder::has_traces_of(const std::string& client) const {
  const sys::Fd folder(::open(data().c_str(), O_PATH | O_CLOEXEC));
  return open_beneath(folder, fs::path(kJournalsFolder) / client, O_RDONLY) ||
         open_beneath(folder, fs::path(kHeldFolder) / client, O_RDONLY);
}

void Folder::remove() const {
  if (!fs::exists(path)) return;
  fs::remove(path / kManifestFile);  // From here on no server starts on it.
  const sys::Fd top = sys::open_file(path, O_RDONLY | O_DIRECTORY);
  for (auto names = names_in(top); !names.empty(); names = names_in(top)) {
    for (const std::string& name : names) dissolve(top, name);
  }
  fs::remove(path);
  sys::sync_path(path.parent_path());
}

}  // namespace paddock::volume
