#include "guest/files.h"

#include <fcntl.h>

#include <list>
#include <set>

#include "guest/draft.h"
#include "guest/file_details.h"
#include "sys/tree.h"

namespace paddock::guest {
namespace {

using model::FileVerb;

constexpr std::size_t kReadPiece = 128 * kKiB;
// The kernel's own files claim no size, or a page.
constexpr std::uint64_t kLargestFalseSize = 4 * kKiB;

void list_into(const std::string& folder, std::uint32_t depth, std::vector<model::FileInfo>& entries) {
  std::set<std::string> paths;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    paths.insert(path);
    if (entries.size() + paths.size() > model::kMaxListedFiles)
      throw Error(ErrorKind::invalid, "there are more than {} entries to list", model::kMaxListedFiles);
  }
  for (const std::string& path : paths) {
    struct stat status{};
    if (::lstat(path.c_str(), &status) != 0 && errno == ENOENT) continue;
    if (entries.size() == model::kMaxListedFiles)
      throw Error(ErrorKind::invalid, "there are more than {} entries to list", model::kMaxListedFiles);
    entries.push_back(describe(path, status));
    if (depth > 1 && S_ISDIR(status.st_mode) &&
        ::faccessat(AT_FDCWD, path.c_str(), R_OK | X_OK, AT_EACCESS) == 0)
      list_into(path, depth - 1, entries);
  }
}

sys::Fd open_for_reading(Job& job, const std::string& path, const model::FileRequest& request,
                         std::optional<std::uint64_t>& length) {
  const bool wants_folder = request.verb == FileVerb::pack;
  sys::Fd file(check_path(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC), "open", path));
  struct stat status{};
  check_path(::fstat(file.get(), &status), "examine", path);
  if (wants_folder ? !S_ISDIR(status.st_mode) : !S_ISREG(status.st_mode))
    throw Error(ErrorKind::invalid, "{} is not a {}", sys::quote(path),
                wants_folder ? "folder" : "regular file");
  const auto size = static_cast<std::uint64_t>(status.st_size);
  if (!wants_folder && size > kLargestFalseSize)
    length = std::min(size - std::min(size, request.offset), request.length.value_or(size));
  job.reply(model::FileResult{.entries = {describe(path, status)}, .bytes = length});
  return file;
}

void send_file(Job& job, const std::string& path, const model::FileRequest& request) {
  std::optional<std::uint64_t> promised;
  const sys::Fd file = open_for_reading(job, path, request, promised);
  std::uint64_t left = promised.value_or(request.length.value_or(UINT64_MAX));
  for (auto at = static_cast<off_t>(request.offset); left > 0;) {
    std::string piece(std::min(left, promised ? kReadPiece : 2 * kLargestFalseSize), '\0');
    piece.resize(check_path(::pread(file.get(), piece.data(), piece.size(), at), "read", path));
    if (piece.empty() && promised)
      throw Error(ErrorKind::conflict, "{} became shorter while it was read", sys::quote(path));
    if (piece.empty()) break;
    left -= piece.size();
    at += std::ssize(piece);
    job.write(std::move(piece));
  }
  job.end_output();
}

void send_tree(Job& job, const std::string& path, const model::FileRequest& request) {
  std::optional<std::uint64_t> unknown;
  sys::pack_tree(open_for_reading(job, path, request, unknown),
                 [&](std::string_view bytes) { job.write(std::string(bytes)); });
  job.end_output();
}

void hand_over(const std::string& path, const Account& account) {
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_uid != account.uid)
    check_path(::chown(path.c_str(), account.uid, account.gid), "change the owner of", path);
}

// No file changes until all have arrived.
model::FileResult receive_files(Job& job, const Account& account, const model::FileRequest& request) {
  std::vector<model::FilePart> parts = request.batch;
  if (!request.path.empty()) parts = {{.path = request.path, .size = UINT64_MAX, .append = request.append}};
  std::list<Draft> drafts;
  std::uint64_t total = 0;
  std::string piece;
  std::string_view unused;
  for (const model::FilePart& part : parts) {
    Draft& draft = drafts.emplace_back(resolve(account, part.path),
                                       Draft::Options{part.append, request.parents, request.mode});
    for (std::uint64_t left = part.size; left > 0;) {
      if (unused.empty()) unused = piece = job.read();
      if (unused.empty()) break;
      const std::size_t count = std::min(left, unused.size());
      draft.write(unused.substr(0, count));
      unused.remove_prefix(count);
      left -= count;
      total += count;
    }
  }
  for (Draft& draft : drafts) draft.commit();
  model::FileResult result{.bytes = total, .files = drafts.size()};
  for (const model::FilePart& part : parts) {
    const std::string path = resolve(account, part.path);
    if (request.privileged) hand_over(path, account);
    if (request.attribute_prefix) replace_attributes(path, *request.attribute_prefix, request.attributes);
    if (request.detailed) result.entries.push_back({.path = sys::as_utf8(path)});
  }
  return result;
}

model::FileResult receive_tree(Job& job, const std::string& path) {
  const bool is_new = make_folders(path);
  const sys::Fd folder(check_path(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), "open", path));
  const auto [files, bytes] = sys::unpack_tree(folder, [&] { return job.read(); },
                                               {.folder_is_new = is_new, .keeps_set_id_bits = true});
  while (!job.read().empty()) {  // Padding may follow an archive's end.
  }
  return {.bytes = bytes, .files = files};
}

void remove_path(const std::string& path, bool recursive) {
  if (path == "/") throw Error(ErrorKind::invalid, "the root folder cannot be removed");
  if (recursive) {
    fs::remove_all(path);
  } else if (::remove(path.c_str()) != 0 && errno != ENOENT) {
    check_path(-1, "remove", path);
  }
}

model::FileInfo examine(const std::string& path, bool follow = false) {
  struct stat status{};
  check_path(::fstatat(AT_FDCWD, path.c_str(), &status, follow ? 0 : AT_SYMLINK_NOFOLLOW), "examine", path);
  return describe(path, status);
}

model::FileResult carry_out(Job& job, const Account& account, const model::FileRequest& request) {
  const std::string path = resolve(account, request.path);
  model::FileResult result;
  if (request.verb == FileVerb::write) return receive_files(job, account, request);
  if (request.verb == FileVerb::unpack) return receive_tree(job, path);
  if (request.verb == FileVerb::stat) {
    result.entries.push_back(examine(path, request.follow));
  } else if (request.verb == FileVerb::list) {
    list_into(path, request.depth, result.entries);
  } else if (request.verb == FileVerb::mkdir) {
    if (!request.parents)
      check_path(::access(fs::path(path).parent_path().c_str(), F_OK), "make the folder", path);
    result.files = make_folders(path) ? 1 : 0;
    if (request.detailed) result.entries.push_back(examine(path));
  } else if (request.verb == FileVerb::remove) {
    remove_path(path, request.recursive);
  } else {
    const std::string new_path = resolve(account, request.new_path);
    if (request.parents) make_folders(fs::path(new_path).parent_path());
    sys::check(::rename(path.c_str(), new_path.c_str()), "rename {} to {}", sys::quote(path),
               sys::quote(new_path));
    if (request.detailed) result.entries.push_back(examine(new_path));
  }
  if (request.detailed && !result.entries.empty()) add_details(result.entries);
  return result;
}

}  // namespace

void work_on_files(Job& job, const Account& account, const model::FileRequest& request, Replays& replays) {
  become(account, request.privileged);
  if (request.verb == FileVerb::read) {
    send_file(job, resolve(account, request.path), request);
  } else if (request.verb == FileVerb::pack) {
    send_tree(job, resolve(account, request.path), request);
  } else {
    const auto change = [&] { return carry_out(job, account, request); };
    const bool keeps_result = request.verb == FileVerb::write || request.verb == FileVerb::rename;
    job.reply(request.once ? replays.run(*request.once, keeps_result, change) : change());
  }
}

}  // namespace paddock::guest
