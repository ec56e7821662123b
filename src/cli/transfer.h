#pragma once

#include "cli/client.h"

namespace paddock::cli {

// Streams one file or folder between this machine and a sandbox, from and to exactly the paths given.
class Transfer {
 public:
  // In place of a path on this machine: stdin or stdout.
  static constexpr std::string_view kStandardStream = "-";

  Transfer(Context& context, ApiClient& api, const std::string& sandbox_id, std::optional<std::string> user);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() { context_.end_progress(); }

  // Follows links. Empty if there is nothing at that path.
  Task<std::optional<bool>> is_guest_folder(std::string path);

  Task<> upload_file(fs::path from, std::string to);
  Task<> upload_folder(fs::path from, std::string to);
  // Whatever the guest sends, only `to` changes.
  Task<> download_file(std::string from, fs::path to);
  Task<> download_folder(std::string from, fs::path to);

 private:
  http::ClientRequest request(const char* method, const char* route, const std::string& path) const;
  Task<> put(http::ClientRequest request);
  Task<std::string> read_file_piece(int file);
  Task<std::string> read_archive_piece(sys::Stream& archive);
  Task<> send_archive(sys::Fd socket, std::string to);
  Task<> save(http::Client& download, int file);
  Task<> receive_archive(http::Client& download, sys::Fd socket);
  void begin(const fs::path& path, std::optional<std::uint64_t> size);
  void advance(std::size_t bytes);

  Context& context_;
  ApiClient& api_;
  std::string files_path_;
  std::optional<std::string> user_;
  std::string label_;
  std::optional<std::uint64_t> size_;
  std::uint64_t done_ = 0;
  Deadline began_;
  Deadline next_status_due_;
};

}  // namespace paddock::cli
