#include "node/uploads.h"

#include <fcntl.h>
#include <unistd.h>

#include "image/cache.h"
#include "model/recipe.h"
#include "sys/crypto.h"
#include "sys/ids.h"

namespace paddock::node {
namespace {

// For each file, so that their number is bounded too.
constexpr std::uint64_t kUploadCharge = 256 * kKiB;

Task<std::string> next_charged(const model::ByteSource& bytes,
                               const std::function<void(std::uint64_t)>& charge) {
  std::string piece = co_await bytes();
  charge(piece.size());
  co_return piece;
}

// Gathers enough to be worth a thread's while.
Task<> gather_piece(const model::ByteSource& bytes, std::string& piece) {
  for (piece.clear(); piece.size() < 2 * kMiB;) {
    const std::string more = co_await bytes();
    if (more.empty()) break;
    piece += more;
  }
}

}  // namespace

Task<> receive_file(sys::Workers& workers, fs::path path, model::ByteSource bytes, std::uint64_t most) {
  const std::string key = path.filename();
  const sys::Fd file = co_await workers.run([&] {
    sys::make_private_directory(path.parent_path());
    return sys::make_temporary_file(path.parent_path());
  });
  sys::Sha256 hash;
  std::string piece;
  const auto store = [&] {
    sys::require_room(file, piece.size());
    hash.add(piece);
    sys::write_all(file.get(), piece, "an upload");
  };
  std::string next;
  co_await gather_piece(bytes, next);
  for (std::uint64_t total = 0; !next.empty();) {
    total += next.size();
    if (total > most)
      throw Error(ErrorKind::too_large, "a file for a build may have up to {} MiB", most / kMiB);
    piece.swap(next);
    co_await sys::together(workers.run(store), gather_piece(bytes, next));
  }
  if (const std::string digest = "sha256:" + hash.finish_hex(); model::is_digest(key) && digest != key)
    throw Error(ErrorKind::invalid, "the blob {} is damaged: its content has the digest {}", key, digest);
  co_await workers.run([&] {
    fs::permissions(sys::path_of(file), fs::perms(0444));  // For a jail under another uid.
    const fs::path draft = path.parent_path() / ("." + sys::random_hex(8));
    sys::check(::linkat(AT_FDCWD, sys::path_of(file).c_str(), AT_FDCWD, draft.c_str(), AT_SYMLINK_FOLLOW),
               "store an upload");
    fs::rename(draft, path);
    image::Cache::touch(path);
  });
}

Uploads::Uploads(sys::Workers& workers, fs::path folder) : workers_(workers), folder_(std::move(folder)) {
  fs::remove_all(folder_);
}

fs::path Uploads::folder_of(const std::string& tenant) const { return folder_ / tenant; }

Task<> Uploads::put(const std::string& tenant, std::string key, model::ByteSource bytes, std::uint64_t most) {
  std::shared_ptr<std::uint64_t> arriving = arriving_[tenant].lock();
  if (!arriving) arriving_[tenant] = arriving = std::make_shared<std::uint64_t>();
  const fs::path folder = folder_of(tenant);
  const std::uint64_t used = co_await workers_.run([&] {
    std::uint64_t total = 0;
    std::error_code gone;
    for (const fs::path& file : fs::directory_iterator(folder, gone)) {
      const std::uint64_t size = fs::file_size(file, gone);
      if (!gone) total += size + kUploadCharge;
    }
    return total;
  });
  std::uint64_t own = 0;
  const std::shared_ptr<void> until_it_ends(nullptr, [&](void*) { *arriving -= own; });
  const std::function<void(std::uint64_t)> charge = [&](std::uint64_t more) {
    own += more;
    *arriving += more;
    if (used + *arriving <= most) return;
    throw Error(ErrorKind::too_large, "a tenant's uploads may have {} MiB in all, until they expire",
                most / kMiB);
  };
  charge(kUploadCharge);
  model::ByteSource charged = [&] { return next_charged(bytes, charge); };
  co_await receive_file(workers_, folder / key, std::move(charged), most);
  own = 0;  // Those that began before this cannot see it in the folder.
}

Task<> Uploads::remove_all(const std::string& tenant) {
  co_await workers_.run([&] { fs::remove_all(folder_of(tenant)); });
}

std::optional<fs::path> Uploads::find(const std::string& tenant, const std::string& key) const {
  const fs::path file = folder_of(tenant) / key;
  return image::Cache::touch(file) ? std::optional(file) : std::nullopt;
}

std::uint64_t Uploads::expire(Duration age, bool dry_run) const {
  std::uint64_t bytes = 0;
  std::error_code gone;
  for (const auto& file : fs::recursive_directory_iterator(folder_, gone)) {
    if (!file.is_regular_file(gone) || file.last_write_time(gone) > fs::file_time_type::clock::now() - age)
      continue;
    const std::uint64_t size = file.file_size(gone);
    if (!gone) bytes += size;
    if (!dry_run) fs::remove(file, gone);
  }
  return bytes;
}

}  // namespace paddock::node
