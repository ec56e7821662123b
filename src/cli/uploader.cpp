#include "cli/uploader.h"

#include <sys/socket.h>

#include "sys/crypto.h"
#include "sys/socket.h"

namespace paddock::cli {
namespace {

constexpr Duration kUploadPatience = 24h;

std::string upload_path(const std::string& key) { return "/admin/api/v1/template-uploads/" + key; }

// Returns the key. It blocks.
std::string pack_and_hash(const sys::Fd& folder, sys::Packing packing,
                          const std::function<void(std::string_view)>& write) {
  sys::Sha256 hash;
  packing.describe = [&hash](std::string_view bytes) {
    sys::throw_if_cancelled();
    hash.add(bytes);
  };
  sys::pack_tree(folder, write, packing);
  return "tree-" + hash.finish_hex();
}

}  // namespace

Task<bool> Uploader::is_present(std::string key) {
  try {
    co_await api_.get(upload_path(key));
  } catch (const Error& error) {
    if (error.detail("resource") != "upload") throw;
    co_return false;
  }
  co_return true;
}

Task<> Uploader::put(std::string key, Source source) {
  http::ClientRequest request = api_.request("PUT", upload_path(key));
  request.headers.add("content-type", "application/octet-stream");
  request.more_body = std::move(source);
  std::unique_ptr<http::Client> connection = api_.take_connection();
  const http::Response response = co_await connection->send(request, after(kUploadPatience));
  parse_answer(response.status, co_await connection->read_all(after(kUploadPatience)));
  api_.give_back(std::move(connection));
}

Task<> Uploader::send_blob(std::string digest, fs::path file) {
  const bool is_there = co_await is_present(digest);
  if (is_there) co_return;
  const sys::Fd opened = sys::open_file(file, O_RDONLY);
  Source source = [this, &opened] { return next_of_file(opened.get()); };
  co_await put(std::move(digest), std::move(source));
}

Task<std::string> Uploader::next_of_file(int file) {
  const auto read = [file] {
    std::string piece(kMiB, '\0');
    piece.resize(sys::check(::read(file, piece.data(), piece.size()), "read a blob"));
    return piece;
  };
  std::string piece = co_await threads_.run(read);
  bytes_sent_ += piece.size();
  co_return piece;
}

Task<std::string> Uploader::send_tree(fs::path folder, sys::Packing packing) {
  const sys::Fd opened = sys::open_file(folder, O_RDONLY | O_DIRECTORY);
  const auto hash = [&] { return pack_and_hash(opened, packing, [](std::string_view) {}); };
  const std::string key = co_await threads_.run(hash);
  const bool is_there = co_await is_present(key);
  if (is_there) co_return key;
  auto [ours, packers] = sys::make_socket_pair();
  co_await sys::together(pack_again(opened, packing, key, packers), put_archive(key, std::move(ours)));
  co_return key;
}

// At the blocking end of a socket pair.
Task<> Uploader::pack_again(const sys::Fd& folder, const sys::Packing& packing, std::string key,
                            const sys::Fd& socket) {
  const auto pack = [&] {
    return pack_and_hash(folder, packing,
                         [&](std::string_view bytes) { sys::write_all(socket.get(), bytes, "the server"); });
  };
  const std::string packed = co_await threads_.run(pack);
  // Under the earlier key, it would be taken for those files in later builds.
  if (packed != key) throw Error(ErrorKind::conflict, "files changed while they were being sent: try again");
  ::shutdown(socket.get(), SHUT_WR);  // Only now, so that an upload which failed never looks whole.
}

Task<> Uploader::put_archive(std::string key, sys::Fd socket) {
  sys::Stream archive(context_.loop, std::move(socket));  // Closing it stops the thread.
  Source source = [this, &archive] { return next_of_archive(archive); };
  co_await put(std::move(key), std::move(source));
}

Task<std::string> Uploader::next_of_archive(sys::Stream& archive) {
  std::string bytes;
  bytes_sent_ += co_await archive.read(bytes, after(kUploadPatience));
  co_return bytes;
}

}  // namespace paddock::cli
