#include "cli/transfer.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "cli/output.h"
#include "sys/ids.h"
#include "sys/socket.h"
#include "sys/text.h"
#include "sys/tree.h"

namespace paddock::cli {
namespace {

// Longer than the server waits for a guest's next piece.
constexpr Duration kPiecePatience = 11min;
constexpr Duration kWholeUploadPatience = 24h;
constexpr Duration kStatusInterval = 100ms;

sys::Fd open_local(const fs::path& path, int flags) {
  return sys::Fd(
      sys::check(::open(path.c_str(), flags | O_CLOEXEC, 0600), "open {}", sys::quote(path.native())));
}

// An earlier copy out of a guest may have left a link there, to anywhere.
void refuse_link_at(const fs::path& path) {
  if (!fs::is_symlink(path)) return;
  throw Error(ErrorKind::conflict, "{} is a symbolic link (name its target, or remove it)",
              sys::quote(path.native()));
}

// The new content of a file, which is untouched until `commit`.
class LocalDraft {
 public:
  explicit LocalDraft(fs::path path)
      : path_(std::move(path)),
        draft_(path_.parent_path() / fmt::format("{}{}", sys::kDraftPrefix, sys::random_hex(8))),
        file_(sys::check(::open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "create {}",
                         sys::quote(path_.native()))) {}
  LocalDraft(const LocalDraft&) = delete;
  LocalDraft& operator=(const LocalDraft&) = delete;
  ~LocalDraft() { ::unlink(draft_.c_str()); }

  int fd() const { return file_.get(); }

  void commit(mode_t mode) {
    sys::check(::fchmod(fd(), mode), "set the mode of {}", sys::quote(path_.native()));
    // A network filesystem reports a failed write only now.
    sys::check(::close(file_.release()), "write to {}", sys::quote(path_.native()));
    sys::check(::rename(draft_.c_str(), path_.c_str()), "replace {}", sys::quote(path_.native()));
  }

 private:
  fs::path path_;
  fs::path draft_;
  sys::Fd file_;
};

mode_t mode_in(const http::Response& response) {
  const std::string_view text = response.headers.find("x-file-mode").value_or("");
  mode_t mode = 0644;
  std::from_chars(text.begin(), text.end(), mode, 8);
  return mode & 0777;  // No set-id bit.
}

// Archives are made and taken apart on a thread, at the blocking end of a socket pair.
Task<> pack_into(const sys::Fd& folder, const sys::Fd& socket) {
  const std::function<void(std::string_view)> write = [&](std::string_view bytes) {
    sys::write_all(socket.get(), bytes, "the server");
  };
  const auto pack = [&] { sys::pack_tree(folder, write); };
  sys::Workers thread(1);
  co_await thread.run(pack);
  ::shutdown(socket.get(), SHUT_WR);  // Only now, so that an upload which failed never looks whole.
}

Task<> unpack_from(const sys::Fd& socket, const sys::Fd& folder, bool folder_is_new) {
  const std::function<std::string()> read = [&] {
    sys::throw_if_cancelled();
    std::string bytes(128 * kKiB, '\0');
    bytes.resize(sys::try_read(socket.get(), bytes).value());
    return bytes;
  };
  const auto unpack = [&] {
    sys::unpack_tree(folder, read, {.folder_is_new = folder_is_new, .may_be_gzipped = false});
    for (std::size_t padding = 0, count = 1; count > 0; padding += count) {
      if (padding > kMiB) throw Error(ErrorKind::protocol, "the guest's archive goes on after its end");
      count = read().size();
    }
  };
  sys::Workers thread(1);
  co_await thread.run(unpack);
}

}  // namespace

Transfer::Transfer(Context& context, ApiClient& api, const std::string& sandbox_id,
                   std::optional<std::string> user)
    : context_(context),
      api_(api),
      files_path_(sandbox_path(sandbox_id) + "/files"),
      user_(std::move(user)) {}

http::ClientRequest Transfer::request(const char* method, const char* route, const std::string& path) const {
  return api_.request(method, fmt::format("{}/{}?path={}{}", files_path_, route, http::encode_for_url(path),
                                          user_ ? "&user=" + http::encode_for_url(*user_) : ""));
}

Task<std::optional<bool>> Transfer::is_guest_folder(std::string path) {
  if (!sys::is_utf8(path))
    throw Error(ErrorKind::invalid, "{} is not UTF-8 (copy the folder that it is in)", sys::quote(path));
  const json::object body{{"path", path}, {"user", sys::to_json(user_)}, {"follow", true}};
  try {
    const json::value answer = co_await api_.send(api_.request("POST", files_path_ + ":stat", body));
    co_return text_at(answer.at("entry"), "file_type") == "directory";
  } catch (const Error& error) {
    if (error.detail("resource") != "path") throw;
  }
  co_return std::nullopt;
}

Task<> Transfer::upload_file(fs::path from, std::string to) {
  // Without O_NONBLOCK, opening a named pipe would wait for its writer.
  const sys::Fd file = from == kStandardStream ? sys::Fd() : open_local(from, O_RDONLY | O_NONBLOCK);
  const int fd = file ? file.get() : STDIN_FILENO;
  struct stat status{};
  const bool is_regular = file && ::fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
  http::ClientRequest upload = request("PUT", "content", to);
  if (is_regular) upload.target += fmt::format("&mode={:o}", status.st_mode & 07777);
  upload.more_body = [this, fd] { return read_file_piece(fd); };
  begin(from, is_regular ? std::optional(status.st_size) : std::nullopt);
  co_await put(std::move(upload));
}

Task<std::string> Transfer::read_file_piece(int file) {
  std::string bytes = co_await context_.read(file);
  advance(bytes.size());
  co_return bytes;
}

Task<> Transfer::upload_folder(fs::path from, std::string to) {
  const sys::Fd folder = open_local(from, O_RDONLY | O_DIRECTORY);
  auto [ours, packers] = sys::make_socket_pair();
  begin(from, std::nullopt);
  co_await sys::together(pack_into(folder, packers), send_archive(std::move(ours), std::move(to)));
}

Task<> Transfer::send_archive(sys::Fd socket, std::string to) {
  sys::Stream archive(context_.loop, std::move(socket));  // Closing it stops the thread.
  http::ClientRequest upload = request("PUT", "tree", to);
  upload.more_body = [this, &archive] { return read_archive_piece(archive); };
  co_await put(std::move(upload));
}

Task<std::string> Transfer::read_archive_piece(sys::Stream& archive) {
  std::string bytes;
  advance(co_await archive.read(bytes, after(kPiecePatience)));
  co_return bytes;
}

Task<> Transfer::put(http::ClientRequest request) {
  request.headers.add("content-type", "application/octet-stream");
  const std::unique_ptr<http::Client> connection = api_.take_connection();
  const http::Response response = co_await connection->send(request, after(kWholeUploadPatience));
  parse_answer(response.status, co_await connection->read_all(after(kPiecePatience)));
}

Task<> Transfer::download_file(std::string from, fs::path to) {
  if (to != kStandardStream) refuse_link_at(to);
  const std::unique_ptr<http::Client> download = api_.take_connection();
  const http::Response response = co_await expect(*download, request("GET", "content", from), 200);
  begin(from, sys::parse_number<std::uint64_t>(response.headers.find("content-length").value_or("")));
  if (to == kStandardStream) {
    if (::isatty(STDOUT_FILENO) == 1) next_status_due_ = Deadline::max();
    co_await save(*download, STDOUT_FILENO);
  } else if (fs::is_character_file(to) || fs::is_block_file(to)) {  // No guest can have made one.
    const sys::Fd device = open_local(to, O_WRONLY | O_NOFOLLOW);
    co_await save(*download, device.get());
  } else {
    LocalDraft draft(to);
    co_await save(*download, draft.fd());
    draft.commit(mode_in(response));
  }
}

Task<> Transfer::save(http::Client& download, int file) {
  for (;;) {
    std::string bytes = co_await download.read_some(after(kPiecePatience));
    if (bytes.empty()) co_return;
    advance(bytes.size());
    co_await context_.write(file, std::move(bytes));
  }
}

Task<> Transfer::download_folder(std::string from, fs::path to) {
  if (!to.has_filename()) to = to.parent_path();
  refuse_link_at(to);
  const std::unique_ptr<http::Client> download = api_.take_connection();
  co_await expect(*download, request("GET", "tree", from), 200);
  const bool is_new = ::mkdir(to.c_str(), 0700) == 0;
  if (!is_new && errno != EEXIST) sys::check(-1, "create {}", sys::quote(to.native()));
  const sys::Fd folder = open_local(to, O_PATH | O_DIRECTORY | O_NOFOLLOW);
  auto [ours, unpackers] = sys::make_socket_pair();
  begin(from, std::nullopt);
  co_await sys::together(receive_archive(*download, std::move(ours)), unpack_from(unpackers, folder, is_new));
}

Task<> Transfer::receive_archive(http::Client& download, sys::Fd socket) {
  sys::Stream archive(context_.loop, std::move(socket));  // Closing it stops the thread.
  for (;;) {
    const std::string bytes = co_await download.read_some(after(kPiecePatience));
    if (bytes.empty()) co_return;
    advance(bytes.size());
    co_await archive.write(bytes, after(kPiecePatience));
  }
}

void Transfer::begin(const fs::path& path, std::optional<std::uint64_t> size) {
  label_ = tame(path);
  size_ = size;
  done_ = 0;
  began_ = Clock::now();
  next_status_due_ = after(kStatusInterval);
}

void Transfer::advance(std::size_t bytes) {
  done_ += bytes;
  if (Clock::now() < next_status_due_) return;
  next_status_due_ = after(kStatusInterval);
  const auto rate = static_cast<std::uint64_t>(done_ / ((Clock::now() - began_) / 1ms) * 1000);
  context_.show_status(fmt::format("{}{}, {}/s: {}", size_text(done_),
                                   size_ ? " of " + size_text(*size_) : "", size_text(rate), label_));
}

}  // namespace paddock::cli
